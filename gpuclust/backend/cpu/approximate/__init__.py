"""The primitives of `families.approximate` in Numba."""
