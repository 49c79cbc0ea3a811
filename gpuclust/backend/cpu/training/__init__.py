"""The primitives for training many centres, on the CPU."""
