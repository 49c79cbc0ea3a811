"""The protocols of the primitives beyond k-means': see `protocol.Family`."""
