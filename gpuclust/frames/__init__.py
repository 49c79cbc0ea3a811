"""Typed columns, their statistics and their encoding as numbers."""
