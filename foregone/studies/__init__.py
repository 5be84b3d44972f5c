"""The two studies. Each has a kind of run, the order of its stages, and a summary."""
