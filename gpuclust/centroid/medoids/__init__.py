"""k-medoids: starts, swaps, the medoid update, and the sampled method for large data."""
