"""The primitives of `families.kmeans` in CUDA: kernels and their launchers."""
