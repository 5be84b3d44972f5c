"""Sparse autoencoders and transcoders: reading published ones, fitting a small one, and labelling features.

Axes: N rows, D width of what is read, F features, A the features that are active in some row.
"""
