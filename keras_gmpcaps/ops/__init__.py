"""The equations of a capsule network as pure `keras.ops` functions.

Axes have one alphabet: `b` batch, `i` child, `j` parent, `d` and `e` the dimensions of a child
and of a parent, `g` group (a part or a class) and `k` prototype within its group.
"""

from keras_gmpcaps.ops.routing import Routing, dynamic_routing
from keras_gmpcaps.ops.vectors import length, squash
from keras_gmpcaps.ops.votes import Votes

__all__ = ["Routing", "Votes", "dynamic_routing", "length", "squash"]
