"""Training jobs, the local and Dask workers that run them, and their scheduler."""
