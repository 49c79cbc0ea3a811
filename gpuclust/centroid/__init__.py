"""Clustering around centres."""
