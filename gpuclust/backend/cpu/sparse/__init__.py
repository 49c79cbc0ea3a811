"""The primitives of `families.sparse` in Numba."""
