"""Spanning trees, and the merges that they stand for."""
