"""Where rows come from: resident, streamed or on Dask workers; and checkpoints."""
