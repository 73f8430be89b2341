"""See what the prototypes of a trained model have learned, and drop those that it does not use.

These work on any functional or sequential model made of this package's layers.
"""

import importlib
from typing import TYPE_CHECKING, Any

from keras_gmpcaps.prototypes.surveys import Level, Survey

if TYPE_CHECKING:
    from keras_gmpcaps.models.inspection import couplings, prune, survey

__all__ = ["Level", "Survey", "couplings", "prune", "survey"]


def __getattr__(name: str) -> Any:
    """The functions that take a Keras model import Keras, so they load on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("keras_gmpcaps.models.inspection"), name)
