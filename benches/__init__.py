"""The benchmarks. `scripts/bench` builds the library, fetches the models, and runs one through `__main__`."""
