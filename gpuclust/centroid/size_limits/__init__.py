"""k-means with limits on the rows in a cluster. docs/size-limits.md has the method."""
