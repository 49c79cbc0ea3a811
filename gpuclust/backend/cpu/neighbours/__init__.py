"""The primitives of `families.neighbours` in Numba."""
