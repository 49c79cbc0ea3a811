"""The primitives for training many centres, on a GPU."""
