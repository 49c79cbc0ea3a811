"""Communities of a graph by the Leiden algorithm, and of rows by their graph of neighbours."""
