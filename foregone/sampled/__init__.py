"""Sampling replies to a study's questions, here or on a server."""
