"""The primitives of `families.mixture` in Numba."""
