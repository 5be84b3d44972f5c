"""The statistics of a twenty-questions run, from its records alone: no torch, and no activations."""
