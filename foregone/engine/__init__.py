"""Every use of a chat model: generate, score and capture, on lists of requests.

Tensor names end in their axes: B rows of a batch, T tokens, Q query tokens, K cached tokens,
P chosen positions, L layers, H attention heads, E head width, D residual width, V vocabulary.

"Layer L" is the output of block L, counted from 0.
"""
