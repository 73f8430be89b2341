"""What a network is: the keys that describe one, and how each kind is built."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import keras

from keras_gmpcaps import layers
from keras_gmpcaps.backbones import table as backbones
from keras_gmpcaps.backbones.table import BACKBONES, BackboneSpec
from keras_gmpcaps.losses import CompetitiveCrossEntropy, ForgeryLoss, MarginLoss
from keras_gmpcaps.models import (
    calibration,
    controls,
    gmp,
    head,
    inputs,
    original,
    primary,
    separating,
    verifier,
)
from keras_gmpcaps.ops.routing import ROUTINGS
from keras_gmpcaps.utils.errors import Count, Positive, UserError, Weight, check_name, refuse


class NetworkSpec(BackboneSpec, frozen=True, kw_only=True):
    """The recipe's keys that say what is built."""

    class_names: tuple[str, ...] = ()
    network: str = "gmp_capsnet"
    decoder: bool = False
    parts: tuple[gmp.Parts, ...] | None = None
    num_prototypes: Count | tuple[Count, ...] | Literal["auto"] = 3
    capsule_dim: Count = 16
    num_iterations: Count = 3
    beta: Weight = 1e-3
    competition: Weight = 1.0
    normalize: bool = True
    exact_gradients: bool = True
    calibrate: bool = False
    conv_parts: tuple[gmp.Parts, ...] = ()
    routing: str = "dynamic"
    deep: bool = False
    share_positions: bool = False
    multi_label: bool = False
    head_filters: Count = controls.HEAD_FILTERS
    sharpness: Positive = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("network", self.network, NETWORKS)
        if ">" not in self.routing:  # a registered name is looked up when the network is built
            check_name("routing", self.routing, ROUTINGS)
        names, kind = self.class_names, self.kind
        refuse(
            (
                len(set(names)) != len(names) or len(names) == 1,
                "`class_names` must be two or more different names",
            ),
            (
                self.decoder and not (kind.has_decoder or (self.multi_label and kind.has_parts)),
                "`decoder` needs network=capsnet, or gmp_capsnet with multi_label",
            ),
            (
                kind.needs_halves and not BACKBONES[self.backbone].halves,
                f"network={self.network} needs backbone=densenet or densenet121",
            ),
        )

    @property
    def kind(self) -> "Network":
        row = NETWORKS[self.network]
        return row._replace(loss=row.multi_label_loss) if self.multi_label else row

    @property
    def calibrates(self) -> bool:
        """Lengths, and the scores of several labels, are no probabilities."""
        return self.calibrate and self.kind.loss is CompetitiveCrossEntropy

    @property
    def parts_in_use(self) -> tuple[gmp.Parts, ...]:
        """`parts`, or else the default for these classes and this backbone."""
        filters = self.stem_filters if self.backbone == "paper" else None
        return self.parts or tuple(primary.default_parts(len(self.class_names), filters))


class Network(NamedTuple):
    """A kind of network, from pixels in 0 to 255 to a score for each class.

    Attributes:
        build: Takes the spec, and the backbone's starting weights or None.
        loss: Makes the loss that trains it.
        multi_label_loss: The same, where an image has several labels.
        has_backbone: It has a layer "backbone", which another network can train or inherit.
        has_prototypes: It reads `num_prototypes`, and can keep a memory.
        has_parts: It reads `parts`.
        has_penalty: It reads `beta`.
        has_decoder: It reads `decoder`.
        needs_halves: It is the backbone's own classifier.
        verifies: It has no classes. It describes a scan, to be compared with others.
        head: All that follows the backbone, if it reads only the average of the feature map.
    """

    build: Callable[[NetworkSpec, str | None], keras.Model]
    loss: Callable[..., keras.Loss] = CompetitiveCrossEntropy
    multi_label_loss: Callable[..., keras.Loss] = MarginLoss
    has_backbone: bool = True
    has_prototypes: bool = False
    has_parts: bool = False
    has_penalty: bool = False
    has_decoder: bool = False
    needs_halves: bool = False
    verifies: bool = False
    head: Callable[[NetworkSpec, keras.KerasTensor], keras.KerasTensor] | None = None


def build(spec: NetworkSpec, backbone_weights: str | None = None) -> keras.Model:
    """The network, not yet compiled. Its weights are fresh, but for `backbone_weights`."""
    if not (spec.class_names or spec.kind.verifies):
        raise UserError(
            "This recipe has no classes of its own. Pass --data with a folder that has a "
            "folder of pictures for each class, or set `class_names`."
        )
    model = spec.kind.build(spec, backbone_weights)
    if spec.decoder and spec.multi_label:
        model = separating.attached(model)
    return calibration.calibrated(model) if spec.calibrates else model


def _counts(spec: NetworkSpec) -> int | tuple[int, ...]:
    if spec.num_prototypes == "auto":
        raise UserError(
            "With num_prototypes=auto the counts are found in training, so there is no network "
            "before it. Give the counts, which `discover` finds, or call `train`."
        )
    return spec.num_prototypes


def _gmp(spec: NetworkSpec, weights: str | None) -> keras.Model:
    own = "parts", "conv_parts", "deep", "share_positions", "normalize", "sharpness"
    backbone, options = backbones.build(spec, weights), _options(spec, *own)
    return gmp.gmp_capsnet(spec.input_shape, len(spec.class_names), backbone=backbone, **options)


def _options(spec: NetworkSpec, *own: str) -> dict[str, Any]:
    """Those of every network with prototypes, and its `own`."""
    routing = "routing", "num_iterations", "exact_gradients"
    keys = "beta", "capsule_dim", "competition", "multi_label", *routing, *own
    return {key: getattr(spec, key) for key in keys} | {"num_prototypes": _counts(spec)}


def _head(spec: NetworkSpec, features: keras.KerasTensor) -> keras.KerasTensor:
    return head.capsule_head(features, len(spec.class_names), **_options(spec))


def _capsule_head(spec: NetworkSpec, weights: str | None) -> keras.Model:
    images = inputs.image_input(spec.input_shape, len(spec.class_names))
    features = inputs.features(images, backbones.build(spec, weights))
    return keras.Model(images, _head(spec, features), name="capsule_head")


def _original(spec: NetworkSpec, _: str | None) -> keras.Model:
    model = original.capsnet(
        spec.input_shape,
        len(spec.class_names),
        decoder=spec.decoder and not spec.multi_label,
        beta=spec.beta if spec.kind.has_penalty else 0,
        filters=spec.stem_filters,
        kernel_size=spec.stem_kernel,
        routing=spec.routing,
        num_iterations=spec.num_iterations,
        exact_gradients=spec.exact_gradients,
    )
    if not spec.multi_label:
        return model
    scores = layers.ClassScores(1, name="scores")(model.outputs[0])
    return keras.Model(model.inputs[0], scores, name=model.name)


def _densenet(spec: NetworkSpec, weights: str | None) -> keras.Model:
    halves = backbones.halves(spec, weights)
    return controls.densenet(spec.input_shape, len(spec.class_names), halves, spec.multi_label)


def _dense_head(spec: NetworkSpec, weights: str | None) -> keras.Model:
    backbone = backbones.build(spec, weights)
    options = spec.head_filters, spec.share_positions, spec.multi_label
    return controls.dense_head(spec.input_shape, len(spec.class_names), backbone, *options)


def _verifier(spec: NetworkSpec, weights: str | None) -> keras.Model:
    return verifier.verifier(spec.input_shape, backbones.build(spec, weights), spec.capsule_dim)


_BINARY = keras.losses.BinaryCrossentropy
NETWORKS = {
    "gmp_capsnet": Network(_gmp, has_prototypes=True, has_parts=True, has_penalty=True),
    "capsule_head": Network(_capsule_head, has_prototypes=True, has_penalty=True, head=_head),
    "capsnet": Network(_original, MarginLoss, has_backbone=False, has_decoder=True),
    "regularized_capsnet": Network(_original, MarginLoss, has_backbone=False, has_penalty=True),
    "densenet": Network(_densenet, multi_label_loss=_BINARY, needs_halves=True),
    "dense_head": Network(_dense_head, multi_label_loss=_BINARY),
    "verifier": Network(_verifier, ForgeryLoss, verifies=True),
}
