"""CUDA primitives."""
