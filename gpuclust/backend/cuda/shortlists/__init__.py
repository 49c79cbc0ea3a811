"""Shortlists of centres, on a GPU."""
