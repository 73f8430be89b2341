from keras_gmpcaps.zoo.entries import *
from keras_gmpcaps.zoo.entries import (
    METRICS,
    RECIPE,
    check_vacant,
    find_recipe,
    inherit,
    initial,
    memory,
    trained,
    with_features,
    __all__,
)
