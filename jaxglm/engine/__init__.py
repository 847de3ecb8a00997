"""Running the core on real tables and devices: one fit, a batch of them, or one on Dask."""
