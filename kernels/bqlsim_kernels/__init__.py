"""Numba kernels of bqlsim: arrays in, counts and status codes out."""
