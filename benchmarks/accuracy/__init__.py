"""The tables of results. Run `python -m benchmarks.accuracy --help` from the checkout."""
