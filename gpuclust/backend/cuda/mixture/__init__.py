"""The primitives of `families.mixture` in CUDA: kernels and their launchers."""
