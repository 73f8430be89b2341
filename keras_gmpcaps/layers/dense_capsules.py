import keras

from keras_gmpcaps.layers.base import Shape, check_axes
from keras_gmpcaps.layers.routed import RoutedLayer


@keras.saving.register_keras_serializable("keras_gmpcaps")
class DenseCapsules(RoutedLayer):
    """Routes every child capsule to every parent capsule by agreement (Eq. 1-3).

    The parents are `num_groups` parts or classes, each with its prototypes side by side.

    >>> DenseCapsules(10, capsule_dim=16, num_prototypes=3)(keras.Input((24, 8))).shape
    (None, 30, 16)

    Args:
        num_groups: Parts, or classes.
        capsule_dim: Numbers in a parent capsule.
        num_prototypes: Capsules for each group: one count, or a count for each group.
        routing: `"dynamic"`, `"attention"`, `"em"`, `"uniform"`, or a `Routing` of your own.
        num_iterations: Rounds of routing.
        normalize: Scale the children and the weighted sum so that parents start mid-range at any
            depth and width. `False` is the published computation, which dies out in deep stacks.
        exact_gradients: `False` lets only the last round carry gradients, which is faster.
        offset: The length of a constant vector that is added to each parent before the squash.
            Without it, a sum of votes and its opposite give the same length.
        kernel_initializer: By default normal, with the standard deviation of 0.1 that
            `normalize` and `NormalizedFrobenius` assume.
        kernel_regularizer: For example `NormalizedFrobenius(beta)`.
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim")
        self._build_weights(*input_shape[1:])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.num_parents, self.capsule_dim
