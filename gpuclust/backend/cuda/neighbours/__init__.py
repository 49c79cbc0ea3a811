"""The primitives of `families.neighbours` in CUDA: kernels and their launchers."""
