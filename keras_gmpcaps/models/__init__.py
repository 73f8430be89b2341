"""The networks, as plain functional Keras models that take pixels from 0 to 255."""

from keras_gmpcaps.models.gmp import Parts, gmp_capsnet
from keras_gmpcaps.models.head import capsule_head
from keras_gmpcaps.models.original import capsnet
from keras_gmpcaps.models.table import NETWORKS, NetworkSpec, build

__all__ = ["NETWORKS", "NetworkSpec", "Parts", "build", "capsnet", "capsule_head", "gmp_capsnet"]
