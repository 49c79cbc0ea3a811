"""One run from a table to labels, the table of algorithms, and the saved pipeline."""
