"""Hierarchies: bottom-up, top-down, and cutting them."""
