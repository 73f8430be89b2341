"""Speed and memory. Run `python -m benchmarks.speed --help` from the checkout."""
