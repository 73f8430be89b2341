"""Labelled images, with pixels from 0 to 255, and the ways in which they arrive."""

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.opening import Data as Data
from keras_gmpcaps.datasets.opening import open_source as open_source
from keras_gmpcaps.datasets.source import Source as Source

__all__ = ["Dataset", "Split"]
