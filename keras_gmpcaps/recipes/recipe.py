"""A recipe says everything about a run: data, network and training."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import keras
import msgspec
import numpy as np

from keras_gmpcaps import backbones, models
from keras_gmpcaps.backbones import densenets
from keras_gmpcaps.datasets import arrays, protocols, sources
from keras_gmpcaps.datasets.augmentation import Augmentation, Fraction
from keras_gmpcaps.datasets.readers import signatures
from keras_gmpcaps.losses import CompetitiveCrossEntropy, MarginLoss
from keras_gmpcaps.models import controls
from keras_gmpcaps.recipes import schemas
from keras_gmpcaps.utils.errors import UserError

__all__ = ["Recipe"]

FORMAT_VERSION = 1

_ARCHITECTURE = (
    *("input_shape", "network", "backbone", "backbone_width", "backbone_depth", "parts"),
    *("num_prototypes", "capsule_dim", "num_iterations", "normalize"),
    *("preprocessing", "stem_filters", "stem_kernel", "decoder"),
)

Count = Annotated[int, msgspec.Meta(ge=1)]
Weight = Annotated[float, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Network = Literal["gmp_capsnet", "capsnet", "regularized_capsnet", "densenet", "dense_head"]


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The contents of `recipe.json`. docs/recipes.md describes each key."""

    format_version: Literal[1] = 1
    description: str = ""

    dataset: sources.Name | None = None
    protocol: protocols.Protocol | None = None
    split: Annotated[int, msgspec.Meta(ge=0)] = 0
    input_shape: tuple[Count, Count, Count]
    class_names: tuple[str, ...] = ()
    preprocessing: str = "resize"
    white_level: Positive | None = None

    network: Network = "gmp_capsnet"
    backbone: Literal["compact", "residual", "densenet", "densenet121", "paper"] = "compact"
    backbone_width: Annotated[int, msgspec.Meta(ge=1, le=512)] = 32
    backbone_depth: Annotated[int, msgspec.Meta(ge=1, le=16)] = 2
    stem_filters: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 256
    stem_kernel: Count = 9
    decoder: bool = False
    parts: tuple[models.Parts, ...] | None = None
    num_prototypes: Count | tuple[Count, ...] = 3
    capsule_dim: Count = 16
    num_iterations: Count = 3
    beta: Weight = 1e-3
    competition: Weight = 1.0
    normalize: bool = True
    exact_gradients: bool = True

    start_from: str | None = None
    backbone_weights: str | None = None
    pretrain_epochs: Annotated[int, msgspec.Meta(ge=0)] = 0
    freeze_backbone: bool = False
    epochs: Count = 10
    finish_epochs: Annotated[int, msgspec.Meta(ge=0)] = 0
    steps_per_epoch: Count | Literal["auto"] | None = None
    batch_size: Count = 64
    balance_classes: bool = False
    focus: Fraction = 0.0
    learning_rate: Positive = 4e-3
    weight_decay: Weight = 0.0
    schedule: Literal["cosine", "constant"] = "cosine"
    validation_fraction: Fraction = 0.1
    augmentation: Augmentation = Augmentation()
    remember: bool = False
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0

    def __post_init__(self) -> None:
        if len(set(self.class_names)) != len(self.class_names) or len(self.class_names) == 1:
            raise UserError("`class_names` must be two or more different names")
        for key in ("learning_rate", "weight_decay", "beta", "competition"):
            if math.isinf(getattr(self, key)):
                raise UserError(f"`{key}` must be finite")
        for conflict, message in self._conflicts():
            if conflict:
                raise UserError(message)

    def _conflicts(self) -> list[tuple[object, str]]:
        trained = self.pretrain_epochs or self.backbone_weights or self.start_from
        return [
            (self.preprocessing != "resize" and self.input_shape[2] != 1, "ink has one channel"),
            (
                self.start_from and self.backbone_weights,
                "set start_from or backbone_weights",
            ),
            (self.decoder and self.network != "capsnet", "`decoder` needs network=capsnet"),
            (self.decoder and self.focus, "set decoder or focus"),
            (
                self.network == "densenet" and "densenet" not in self.backbone,
                "network=densenet needs backbone=densenet or densenet121",
            ),
            (
                self.backbone_weights and self.backbone != "densenet121",
                "`backbone_weights` needs backbone=densenet121",
            ),
            (
                self._original and trained,
                "the 2017 network has no backbone: set pretrain_epochs=0, and neither "
                "backbone_weights nor start_from",
            ),
            (
                self.freeze_backbone and not trained,
                "`freeze_backbone` needs `pretrain_epochs`, `backbone_weights` or `start_from`",
            ),
        ]

    @property
    def _original(self) -> bool:
        return self.network in ("capsnet", "regularized_capsnet")

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            fields = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is not a recipe in JSON: {error}") from error
        return cls.from_fields(fields, f"Invalid recipe {path}")

    def to_json(self) -> bytes:
        lines = [
            f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}"
            for key, value in msgspec.to_builtins(self).items()
        ]
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()

    def replace(self, **overrides: Any) -> Self:
        """A checked copy with other values. `augmentation.shift` and the like reach inside."""
        fields = msgspec.to_builtins(self)
        for key, value in msgspec.to_builtins(overrides, enc_hook=_plain).items():
            if key.startswith("augmentation."):
                fields["augmentation"][key.removeprefix("augmentation.")] = value
            else:
                fields[key] = value
        return self.from_fields(fields, "Invalid setting")

    @classmethod
    def from_fields(cls, fields: Any, context: str) -> Self:
        version = fields.get("format_version") if isinstance(fields, Mapping) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(f"{context}: format {version} needs a newer keras-gmpcaps.")
        return schemas.convert(fields, cls, context)

    def architecture(self) -> dict[str, Any]:
        """In JSON's types, all that trained weights depend on."""
        fields = json.loads(self.to_json())
        derived = {"classes": len(self.class_names), "competes": self.competition > 0}
        return {key: fields[key] for key in _ARCHITECTURE} | derived

    def load_data(self, source: sources.Source = None) -> arrays.Dataset:
        """The recipe's data set, or the one at `source`, checked against the recipe."""
        form = self.input_shape, self._classes(), self.preprocessing
        data, protocol = sources.read(self.dataset, source, *form), self.protocol
        unsplit = self.dataset in signatures.CORPORA and not sources.is_own(self.dataset, source)
        if protocol is None and unsplit:
            protocol = "75-25"  # their publishers give no split
        return protocols.divide(data, protocol, self.split) if protocol else data

    def for_data(self, source: sources.Source) -> Self:
        """The recipe for learning from `source`. A folder of pictures names the classes."""
        if not sources.is_own(self.dataset, source):
            return self
        names = self.class_names
        if layout := sources.own_pictures(self.dataset, source):
            if len(found := layout.names_to_learn()) < 2:
                raise UserError(f"{source} has one class to learn or none. It needs two or more.")
            names = names if set(found) == set(names) else tuple(found)
        about = "" if self.dataset or not self.class_names else self.description
        return self.replace(dataset=None, description=about, class_names=names)

    def _classes(self) -> tuple[str, ...]:
        if not self.class_names:
            raise UserError(
                "This recipe has no classes of its own. Pass --data with a folder that has a "
                "folder of pictures for each class, or set `class_names`."
            )
        return self.class_names

    def first_stage(self) -> Self:
        """The classifier that trains the backbone for `pretrain_epochs`."""
        return self.replace(
            network="densenet" if "densenet" in self.backbone else "dense_head",
            epochs=self.pretrain_epochs,
            pretrain_epochs=0,
            freeze_backbone=False,
        )

    def last_stage(self) -> Self:
        """The `finish_epochs` on all training images, gently enough to keep what was measured."""
        return self.replace(epochs=self.finish_epochs, learning_rate=self.learning_rate / 4)

    def initial(self) -> keras.Model:
        """The network as its training starts: with `backbone_weights`, and frozen if asked."""
        model = self.build(self.backbone_weights)
        if self.freeze_backbone:
            model.get_layer("backbone").trainable = False
        return model

    def build(self, backbone_weights: str | None = None) -> keras.Model:
        """The network, with fresh weights and not yet compiled."""
        shape, num_classes = self.input_shape, len(self._classes())
        routing: dict[str, Any] = {
            "num_iterations": self.num_iterations,
            "exact_gradients": self.exact_gradients,
        }
        if self._original:
            return models.capsnet(
                shape,
                num_classes,
                decoder=self.decoder,
                beta=self.beta if self.network == "regularized_capsnet" else 0,
                filters=self.stem_filters,
                kernel_size=self.stem_kernel,
                **routing,
            )
        if self.network == "densenet":
            return controls.densenet(shape, num_classes, self._densenet(backbone_weights))
        if self.network == "dense_head":
            return controls.dense_head(shape, num_classes, self._backbone(backbone_weights))
        return models.gmp_capsnet(
            shape,
            num_classes,
            num_prototypes=self.num_prototypes,
            parts=self.parts,
            backbone=self._backbone(backbone_weights),
            beta=self.beta,
            capsule_dim=self.capsule_dim,
            competition=self.competition,
            normalize=self.normalize,
            **routing,
        )

    def _backbone(self, weights: str | None) -> keras.Model:
        if self.backbone in ("compact", "residual"):
            stack = getattr(backbones, self.backbone)
            return stack(self.input_shape, self.backbone_width, self.backbone_depth)
        if self.backbone == "paper":
            return backbones.paper_stem(self.input_shape, self.stem_filters, self.stem_kernel)
        return self._densenet(weights).backbone

    def _densenet(self, weights: str | None) -> densenets.Halves:
        if self.backbone == "densenet121":
            return densenets.keras_halves(self.input_shape, weights)
        return densenets.compact_halves(self.input_shape, self.backbone_width, self.backbone_depth)

    def compile(self, model: keras.Model, total_steps: int | None = None) -> keras.Model:
        """Compile `model` with Adam. Given `total_steps`, its rate follows the schedule."""
        rate: Any = self.learning_rate
        if total_steps and self.schedule == "cosine":
            warmup = max(total_steps // 10, 1)
            rate = keras.optimizers.schedules.CosineDecay(
                rate / 20, max(total_steps - warmup, 1), warmup_target=rate, warmup_steps=warmup
            )
        loss = MarginLoss() if self._original else CompetitiveCrossEntropy()
        adam = keras.optimizers.Adam(rate, epsilon=1e-8, weight_decay=self.weight_decay or None)
        model.compile(adam, loss, metrics=["accuracy"])
        return model


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise UserError(f"Invalid setting: a recipe holds numbers, text and lists. Received: {value!r}")
