"""The primitives of `families.medoids` in CUDA: kernels and their launchers."""
