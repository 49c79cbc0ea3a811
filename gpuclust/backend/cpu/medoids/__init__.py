"""The primitives of `families.medoids` in Numba."""
