"""Sweeps with Keras Tuner, which is imported only when one is used."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from keras_gmpcaps.tuning.hypermodel import HyperModel as HyperModel

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, None, {"hypermodel": ["HyperModel"]})
