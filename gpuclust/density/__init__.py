"""DBSCAN and HDBSCAN."""
