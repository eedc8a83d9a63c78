"""Where rows come from: arrays, frames, files, Dask and the GPU."""
