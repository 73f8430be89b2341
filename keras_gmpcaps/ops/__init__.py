"""The maths of a capsule network, as pure `keras.ops` functions.

Equations are numbered as in Abbassi, Ghiasi-Shirazi and Harati, "Deep multi-prototype capsule
networks":

| equation | function |
|---|---|
| 1 and 2 | `dynamic.plain_routing`, which `dynamic_routing` equals in less time and memory |
| 3 and 4 | `squash` |
| 5 | `groups.shares` |
| 6 to 8 | `losses.competitive_cross_entropy` |
| 9 | `groups.total` |
| 10 and 11 | `regularizers.NormalizedFrobenius` |

Axes have one alphabet: `b` batch, `i` child, `j` parent, `d` and `e` the dimensions of a child
and of a parent, `g` group (a part or a class), `k` prototype within its group, and `f` feature.
"""

from keras_gmpcaps.ops.dynamic import dynamic_routing
from keras_gmpcaps.ops.routing import Routing, Votes
from keras_gmpcaps.ops.vectors import length, squash

__all__ = ["Routing", "Votes", "dynamic_routing", "length", "squash"]
