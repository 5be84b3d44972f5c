"""Tiny models with a known answer, put through the ordinary instruments."""
