"""The primitives of `families.statistics` in CUDA: kernels and their launchers."""
