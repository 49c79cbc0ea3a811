"""k-means from mini-batches."""
