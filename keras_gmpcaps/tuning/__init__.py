"""Sweeps with Keras Tuner, which is imported only when one is used."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_gmpcaps.tuning.hypermodel import HyperModel

__all__ = ["HyperModel"]


def __getattr__(name: str) -> Any:
    if name != "HyperModel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from keras_gmpcaps.tuning.hypermodel import HyperModel

    return HyperModel
