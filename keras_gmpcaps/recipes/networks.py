"""The backbones and heads that a recipe can name, and the keys that each reads.

They are plain data, so that reading a recipe imports no Keras. Functions are given by name.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from keras_gmpcaps import tasks
from keras_gmpcaps.utils.errors import check_name

ROUTINGS = "dynamic", "attention", "em", "uniform"
APPLICATION = "applications:"  # before the name of a network of `keras.applications`
PRETRAINED = "pretrained"  # the `backbone_weights` that are downloaded


class Parts(NamedTuple):
    """One capsule layer below the class layer.

    Examples:
        >>> Parts(num_parts=16, num_prototypes=2, capsule_dim=8)
        Parts(num_parts=16, num_prototypes=2, capsule_dim=8)

    Attributes:
        num_parts: Parts in the layer or, for a layer on a grid, at each position.
        num_prototypes: Competing capsules for each part: one count, or a count for each part.
        capsule_dim: Numbers in a capsule.
    """

    num_parts: int
    num_prototypes: int | tuple[int, ...]
    capsule_dim: int


def default_parts(num_classes: int, paper_filters: int | None = None) -> tuple[Parts, ...]:
    """Return three layers. On the paper's stem, the first uses all of its `paper_filters`."""
    width = 16 if num_classes <= 32 else 32
    primary = max(paper_filters // (2 * 8), 1) if paper_filters else 8
    return Parts(primary, 2, 8), Parts(width, 2, 8), Parts(width, 2, 8)


class Backbone(NamedTuple):
    """A model named "backbone", from pixels in 0 to 1 to a feature map.

    Attributes:
        build: A function that takes the input's shape, and then the values of `keys`.
        keys: The recipe's keys that it reads.
        halves: A function that gives the backbone and the rest of its own classifier.
    """

    build: str
    keys: tuple[str, ...]
    halves: str | None = None


_IN = "keras_gmpcaps.backbones."
_SIZE, _WEIGHTS = ("backbone_width", "backbone_depth"), ("backbone_weights",)

BACKBONES = {
    "compact": Backbone(_IN + "stems:compact", _SIZE),
    "residual": Backbone(_IN + "stems:residual", _SIZE),
    "detailed": Backbone(_IN + "stems:detailed", _SIZE),
    "fine": Backbone(_IN + "stems:fine", _SIZE),
    "paper": Backbone(_IN + "stems:paper_stem", ("stem_filters", "stem_kernel")),
    "densenet": Backbone(_IN + "stems:densenet", _SIZE, _IN + "stems:densenet_halves"),
    "densenet121": Backbone(
        _IN + "applications:densenet121", _WEIGHTS, _IN + "applications:densenet121_halves"
    ),
    "dinov2_small": Backbone(_IN + "dinov2:dinov2_small", _WEIGHTS),
    "resnet18": Backbone(_IN + "resnets:resnet18", _WEIGHTS),
    "resnet50": Backbone(_IN + "resnets:resnet50", _WEIGHTS),
    APPLICATION + "NAME": Backbone(_IN + "applications:named", _WEIGHTS),
}


def find_backbone(name: str) -> Backbone:
    """Return the row of `name`. All networks of `keras.applications` share one."""
    name = APPLICATION + "NAME" if name.startswith(APPLICATION) else name
    check_name("backbone", name, BACKBONES)
    return BACKBONES[name]


class Head(NamedTuple):
    """What a recipe's `network` puts on its backbone.

    Attributes:
        build: A function from the recipe and its backbone to the whole Keras model.
        keys: The recipe's keys that it reads, beside those that every network does.
        defaults: Its own, where they are not the recipe's.
        losses: By a task's name, a loss in place of that task's.
        task: Its only task, if it has no classes.
        is_cached: It can be trained alone, on the cached features of a frozen backbone.
        needs_halves: It is the backbone's own classifier, and `build` is given both halves.
    """

    build: str
    keys: tuple[str, ...]
    defaults: Mapping[str, Any] = {}
    losses: Mapping[str, str] = {}
    task: tasks.Task | None = None
    is_cached: bool = False
    needs_halves: bool = False


ON_BACKBONE = "backbone", "start_from", "freeze_backbone"
CLASSIFIER = *ON_BACKBONE, "pretrain_epochs", "pretrain_rate", "calibrate"
_ROUTED = "routing", "num_iterations", "exact_gradients"
_PROTOTYPES = (
    *(*CLASSIFIER, *_ROUTED, "num_prototypes", "capsule_dim", "beta", "competition"),
    *("discovery_epochs", "balance_kinds", "kind_names", "remember", "head_filters"),
)
_PARTS = (
    *("parts", "conv_parts", "deep", "share_positions", "normalize", "sharpness", "offset"),
    *("start_alike", "dropout", "guides"),
)
_CAPSNET = *_ROUTED, "stem_filters", "stem_kernel"
_MARGIN = {"classification": "keras_gmpcaps.losses:MarginLoss"}
_BINARY = {"multi_label": "keras.losses:BinaryCrossentropy"}

HEADS = {
    "gmp_capsnet": Head(
        "keras_gmpcaps.models.gmp:build",
        (*_PROTOTYPES, *_PARTS, "decoder"),
        defaults={"num_iterations": 2, "exact_gradients": False},
    ),
    "capsule_head": Head(
        "keras_gmpcaps.models.head:build",
        (
            *_PROTOTYPES,
            "num_parts",
            "prototypes_per_part",
            "reweight",
            "finetune_epochs",
            "finetune_rate",
        ),
        defaults={"beta": 0.04, "capsule_dim": 4, "num_iterations": 1, "competition": 0.3},
        is_cached=True,
    ),
    "capsnet": Head("keras_gmpcaps.models.original:build", (*_CAPSNET, "decoder"), losses=_MARGIN),
    "regularized_capsnet": Head(
        "keras_gmpcaps.models.original:build", (*_CAPSNET, "beta"), losses=_MARGIN
    ),
    "densenet": Head(
        "keras_gmpcaps.models.controls:densenet", CLASSIFIER, losses=_BINARY, needs_halves=True
    ),
    "dense_head": Head(
        "keras_gmpcaps.models.controls:dense_head",
        (*CLASSIFIER, "head_filters", "share_positions"),
        losses=_BINARY,
    ),
    "verifier": Head(
        "keras_gmpcaps.models.verifier:build",
        (*ON_BACKBONE, "capsule_dim"),
        defaults={"capsule_dim": 32},
        task=tasks.VERIFICATION,
    ),
}
