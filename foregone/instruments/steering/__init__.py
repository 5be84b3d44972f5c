"""Steering: pushing the residual stream along a difference of class means."""
