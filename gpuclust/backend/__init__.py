"""The primitives, once for the CPU and once for CUDA, and the choice between them."""
