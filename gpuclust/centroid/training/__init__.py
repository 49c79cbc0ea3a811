"""Training many centres at a cost for each row that hardly grows with their number."""
