"""The primitives of `families.kmeans` in Numba."""
