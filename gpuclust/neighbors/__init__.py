"""The graph of nearest neighbours, exact or approximate."""
