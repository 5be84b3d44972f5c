"""Statistics, from plain records. Nothing here needs torch, a model or a network."""
