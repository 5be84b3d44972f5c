"""Judges, which find a reply's first commitment and final answer, and the gate that they must pass."""
