"""The primitives of `families.approximate` in CUDA: kernels and their launchers."""
