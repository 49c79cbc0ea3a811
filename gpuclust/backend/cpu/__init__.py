"""Numba primitives."""
