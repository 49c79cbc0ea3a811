"""Metrics, and distances between rows."""
