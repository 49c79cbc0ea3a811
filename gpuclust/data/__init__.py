"""Input conversion and the row-source interface."""
