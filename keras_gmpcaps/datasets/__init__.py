"""Readers that return arrays, with pixels from 0 to 255."""

from keras_gmpcaps.datasets.arrays import Dataset, Split

__all__ = ["Dataset", "Split"]
