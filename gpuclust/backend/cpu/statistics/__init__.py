"""The primitives of `families.statistics` in Numba."""
