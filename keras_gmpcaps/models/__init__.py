"""The networks, as plain functional Keras models that take pixels from 0 to 255."""

from keras_gmpcaps.models.gmp import gmp_capsnet
from keras_gmpcaps.models.head import capsule_head
from keras_gmpcaps.models.network import Network
from keras_gmpcaps.models.original import capsnet

__all__ = ["Network", "capsnet", "capsule_head", "gmp_capsnet"]
