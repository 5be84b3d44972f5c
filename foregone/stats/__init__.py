"""Intervals and tests. They know nothing of models, and need no torch."""
