"""The primitives of `families.linkage` in CUDA: kernels and their launchers."""
