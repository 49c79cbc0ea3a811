"""Hierarchies: agglomerative and divisive trees, and cuts through them."""
