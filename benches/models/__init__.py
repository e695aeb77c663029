"""Fetching and exporting the models that the benchmarks run."""
