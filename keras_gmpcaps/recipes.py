"""A recipe says everything about a run: data, network and training."""

import difflib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import keras
import msgspec
import numpy as np

from keras_gmpcaps import backbones, models
from keras_gmpcaps.datasets import arrays, sources
from keras_gmpcaps.datasets.augmentation import Augmentation, Fraction
from keras_gmpcaps.losses import CompetitiveCrossEntropy, MarginLoss

__all__ = ["Recipe"]

FORMAT_VERSION = 1

_ARCHITECTURE = (
    *("input_shape", "network", "backbone", "backbone_width", "backbone_depth", "parts"),
    *("num_prototypes", "capsule_dim", "num_iterations", "normalize"),
)

Count = Annotated[int, msgspec.Meta(ge=1)]
Weight = Annotated[float, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The contents of `recipe.json`. docs/recipes.md describes each key."""

    format_version: Literal[1] = 1
    description: str = ""

    dataset: sources.Name | None = None
    input_shape: tuple[Count, Count, Count]
    class_names: tuple[str, ...]
    preprocessing: Literal["resize"] = "resize"

    network: Literal["gmp_capsnet", "capsnet"] = "gmp_capsnet"
    backbone: Literal["compact", "paper"] = "compact"
    backbone_width: Annotated[int, msgspec.Meta(ge=1, le=512)] = 32
    backbone_depth: Annotated[int, msgspec.Meta(ge=1, le=16)] = 2
    parts: tuple[models.Parts, ...] | None = None
    num_prototypes: Count | tuple[Count, ...] = 3
    capsule_dim: Count = 16
    num_iterations: Count = 3
    beta: Weight = 1e-3
    competition: Weight = 1.0
    normalize: bool = True
    exact_gradients: bool = True

    epochs: Count = 10
    batch_size: Count = 64
    learning_rate: Positive = 4e-3
    weight_decay: Weight = 0.0
    schedule: Literal["cosine", "constant"] = "cosine"
    validation_fraction: Fraction = 0.1
    augmentation: Augmentation = Augmentation()
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0

    def __post_init__(self) -> None:
        if len(set(self.class_names)) != len(self.class_names) or len(self.class_names) < 2:
            raise ValueError("`class_names` must be two or more different names")
        for key in ("learning_rate", "weight_decay", "beta", "competition"):
            if math.isinf(getattr(self, key)):
                raise ValueError(f"`{key}` must be finite")

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            fields = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not a recipe in JSON: {error}") from error
        return cls._from_fields(fields, f"Invalid recipe {path}")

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
        return self._from_fields(fields, "Invalid setting")

    @classmethod
    def _from_fields(cls, fields: Any, context: str) -> Self:
        if isinstance(fields, Mapping):
            version = fields.get("format_version")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise ValueError(f"{context}: format {version} needs a newer keras-gmpcaps.")
            for key in sorted(fields.keys() - cls.__struct_fields__):
                close = difflib.get_close_matches(key, cls.__struct_fields__, 1)
                cure = f"Did you mean '{close[0]}'?" if close else "The keys are: " + _KEYS
                raise ValueError(f"{context}: unknown key {key!r}. {cure}")
        try:
            return msgspec.convert(fields, cls)
        except msgspec.ValidationError as error:
            raise ValueError(f"{context}: {str(error).replace('$.', '')}") from error

    def architecture(self) -> dict[str, Any]:
        """In JSON's types, all that trained weights depend on."""
        fields = json.loads(self.to_json())
        derived = {"classes": len(self.class_names), "competes": self.competition > 0}
        return {key: fields[key] for key in _ARCHITECTURE} | derived

    def load_data(self, source: sources.Source = None) -> arrays.Dataset:
        """The recipe's data set, or the one at `source`, checked against the recipe."""
        return sources.load(self.dataset, source, self.input_shape, len(self.class_names))

    def build(self) -> keras.Model:
        """The network, with fresh weights and not yet compiled."""
        shape, num_classes = self.input_shape, len(self.class_names)
        routing: dict[str, Any] = {
            "num_iterations": self.num_iterations,
            "exact_gradients": self.exact_gradients,
        }
        if self.network == "capsnet":
            return models.capsnet(shape, num_classes, **routing)
        backbone: Any = self.backbone
        if backbone == "compact":
            backbone = backbones.compact(shape, self.backbone_width, self.backbone_depth)
        return models.gmp_capsnet(
            shape,
            num_classes,
            num_prototypes=self.num_prototypes,
            parts=self.parts,
            backbone=backbone,
            beta=self.beta,
            capsule_dim=self.capsule_dim,
            competition=self.competition,
            normalize=self.normalize,
            **routing,
        )

    def compile(self, model: keras.Model, total_steps: int | None = None) -> keras.Model:
        """Compile `model` with Adam. Given `total_steps`, its rate follows the schedule."""
        rate: Any = self.learning_rate
        if total_steps and self.schedule == "cosine":
            warmup = max(total_steps // 10, 1)
            rate = keras.optimizers.schedules.CosineDecay(
                rate / 20, max(total_steps - warmup, 1), warmup_target=rate, warmup_steps=warmup
            )
        loss = MarginLoss() if self.network == "capsnet" else CompetitiveCrossEntropy()
        adam = keras.optimizers.Adam(rate, epsilon=1e-8, weight_decay=self.weight_decay or None)
        model.compile(adam, loss, metrics=["accuracy"])
        return model


_KEYS = ", ".join(Recipe.__struct_fields__)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise ValueError(
        f"Invalid setting: a recipe holds numbers, text and lists. Received: {value!r}"
    )
