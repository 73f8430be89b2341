"""The measurements behind the docs' tables, as `gmpcaps reproduce` runs them."""

from keras_gmpcaps.experiments.tables import TABLES, reproduce

__all__ = ["TABLES", "reproduce"]
