"""The twenty-questions study: one module per step, and what they share.

Axes: N games, L layers, D residual width, F features, K classes.
"""
