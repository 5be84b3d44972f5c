"""Had a language model settled on its answer before it reasoned?"""
