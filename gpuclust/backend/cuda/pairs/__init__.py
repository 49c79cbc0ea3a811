"""The primitives of `families.pairs` in CUDA: kernels and their launchers."""
