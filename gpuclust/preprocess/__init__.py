"""From a file's columns to features: which columns, logarithms, scales and text."""
