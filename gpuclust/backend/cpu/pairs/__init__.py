"""The primitives of `families.pairs` in Numba."""
