"""What every step needs to run: errors, settings, threads, Dask and progress."""
