"""Parts and class prototypes on the features of a trained network."""

import math

import keras
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.layers.outputs import Sharpening
from keras_gmpcaps.layers.primary import FeatureCapsules
from keras_gmpcaps.layers.routed import OFFSET_START
from keras_gmpcaps.models import inputs
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.routing import Routing
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.regularizers import STDDEV
from keras_gmpcaps.utils.errors import UserError

_SHARPNESS = 16  # so that a length of 0.6 outweighs one of 0.5 eighteen times
_FAINT = STDDEV / 50  # noise in the first matrices would outlast training on a few images


def capsule_head(
    features: KerasTensor,
    num_classes: int,
    *,
    num_prototypes: groups.Prototypes = 3,
    num_parts: int = 8,
    prototypes_per_part: int = 3,
    has_token: bool | None = None,
    routing: str | Routing = "dynamic",
    multi_label: bool = False,
    beta: float = 0.04,
    capsule_dim: int = 4,
    num_iterations: int = 1,
    competition: float = 0.3,
    exact_gradients: bool = True,
) -> KerasTensor:
    """Put parts and classes, each with several prototypes, on a trained network's features.

    `layers.PatchRouting` routes the patches to parts. These vote for the class prototypes, beside
    the whole picture's token if there is one, so a score is an exact sum over them.
    It learns from a few pictures a class. Train it with `CompetitiveCrossEntropy`.

    Examples:
        >>> features = keras.Input((7, 7, 512))  # or a frozen backbone's output
        >>> keras.Model(features, capsule_head(features, num_classes=5)).output_shape
        (None, 5)

    Args:
        features: `(batch, rows, columns, channels)`, `(batch, tokens, channels)` or
            `(batch, channels)`. The number of positions may vary. A vector has no parts.
        num_classes: Two or more.
        num_prototypes: Capsules for each class: one count, or a count for each class.
        num_parts: Parts in a picture. With 0, the positions are only averaged.
        prototypes_per_part: Prototypes of each part.
        has_token: Whether the second half of every position's channels is the whole picture's
            token. By default it is if `features` come straight from `dinov2_small`.
        routing: `"dynamic"` (Sabour et al. 2017), `"attention"`, `"em"`, `"uniform"`, or a
            `Routing` of your own.
        multi_label: Give each class a score from 0 to 1, to be trained with `MarginLoss`.
        beta: The weight of the penalty on the squares of the votes' matrices, for each class.
        capsule_dim: Numbers in a class capsule.
        num_iterations: Rounds of routing. With one, the votes count equally.
        competition: The strength of the training loss that keeps every prototype in use.
        exact_gradients: `False` lets only the last round of routing carry gradients.

    Returns:
        The class probabilities, `(batch, num_classes)`, as a symbolic tensor.
    """
    _check(features, num_classes, beta)
    x = features
    if num_parts and features.ndim > 2:
        has_token = inputs.has_token(features) if has_token is None else has_token
        x = layers.PatchRouting(num_parts, prototypes_per_part, has_token, name="parts")(features)
    x = FeatureCapsules(name="feature_capsules")(inputs.averaged(x))
    # A matrix's effect on a length is this much of its norm, whatever the number of features.
    reach = OFFSET_START / (STDDEV * math.sqrt(groups.positive("capsule_dim", capsule_dim)))
    x = layers.DenseCapsules(
        num_classes,
        capsule_dim,
        num_prototypes,
        routing=routing,
        num_iterations=num_iterations,
        exact_gradients=exact_gradients,
        offset=1.0,
        kernel_initializer=keras.initializers.RandomNormal(stddev=_FAINT),
        kernel_regularizer=keras.regularizers.L2(beta * reach**2 / num_classes),
        name="class_capsules",
    )(x)
    x = layers.CapsuleLength(name="prototype_lengths")(x)
    if multi_label:
        return layers.ClassScores(num_prototypes, competition=competition, name="scores")(x)
    x = Sharpening(_SHARPNESS, name="prototype_shares")(x)
    last = layers.ClassProbabilities(num_prototypes, competition=competition, name="probabilities")
    return last(x)


def build(recipe: Recipe, backbone: keras.Model) -> keras.Model:
    images, options = inputs.image_input(recipe.input_shape), inputs.arguments(recipe, capsule_head)
    outputs = capsule_head(inputs.features(images, backbone), len(recipe.class_names), **options)
    return keras.Model(images, outputs, name="capsule_head")


def _check(features: KerasTensor, num_classes: int, beta: float) -> None:
    if not (isinstance(features, KerasTensor) and 2 <= features.ndim <= 4 and features.shape[-1]):
        raise UserError(
            "`features` must be a layer's symbolic output: a map (batch, rows, columns, channels), "
            "tokens (batch, tokens, channels) or a vector (batch, channels). "
            f"Received: {type(features).__name__} {getattr(features, 'shape', '')}"
        )
    inputs.check_classes(num_classes)
    if not 0 <= beta < math.inf:
        raise UserError(f"`beta` must be zero or more. Received: {beta}")
