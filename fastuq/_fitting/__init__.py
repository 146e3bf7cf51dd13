"""A model at each point, fitted over cases: labels, blocks, dask, Datasets and storage."""
