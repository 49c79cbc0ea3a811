"""Shortlists of centres, on the CPU."""
