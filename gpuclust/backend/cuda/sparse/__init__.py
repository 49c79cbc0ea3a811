"""The primitives of `families.sparse` in CUDA: kernels and their launchers."""
