"""Speed and memory. Run `python -m benchmarks --help` from the checkout."""

import keras_gmpcaps  # noqa: F401  (before Keras, so that it can turn on oneDNN)
