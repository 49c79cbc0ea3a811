"""The primitives of `families.linkage` in Numba."""
