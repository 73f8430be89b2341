"""The keys of a recipe, and their checks."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec

from keras_gmpcaps.backbones.pretrained import PRETRAINED
from keras_gmpcaps.backbones.table import BACKBONES
from keras_gmpcaps.datasets import Data, Dataset, Source, checks, open_source, protocols
from keras_gmpcaps.datasets.augmentation import Augmentation
from keras_gmpcaps.datasets.readers.forgeries import open_forgeries
from keras_gmpcaps.datasets.readers.label_files import open_multi_label
from keras_gmpcaps.datasets.readers.published import DATASETS
from keras_gmpcaps.images import PREPROCESSINGS
from keras_gmpcaps.models import NETWORKS, NetworkSpec
from keras_gmpcaps.recipes import formats, schemas
from keras_gmpcaps.utils.errors import Count, Fraction, Positive, Weight, Whole, check_name, refuse

# Of a network's keys, those that trained weights do not depend on, or only in part.
_NOT_ARCHITECTURE = "class_names", "beta", "competition", "exact_gradients", "white_level"
_NOT_FOR_VERIFIERS = (
    *("class_names", "multi_label", "dataset", "protocol", "focus"),
    *("pretrain_epochs", "finish_epochs"),
)
# Those that format 1 lacks, with their defaults in JSON's types.
LATER = {
    field.name: msgspec.json.decode(msgspec.json.encode(field.default))
    for field in msgspec.structs.fields(NetworkSpec)
    if field.name not in (*formats.FIRST_KEYS, *_NOT_ARCHITECTURE)
}


class Recipe(NetworkSpec, frozen=True, kw_only=True):
    """The contents of `recipe.json`. docs/recipes.md describes each key."""

    format_version: Literal[1] = 1
    description: str = ""

    dataset: str | None = None
    protocol: protocols.Protocol | None = None
    split: Whole = 0

    start_from: str | None = None
    backbone_weights: str | None = None
    pretrain_epochs: Whole = 0
    pretrain_rate: Positive | None = None
    freeze_backbone: bool = False
    discovery_epochs: Whole = 0
    epochs: Count = 10
    finetune_epochs: Count = 2
    finetune_rate: Positive = 2e-5
    finish_epochs: Whole = 0
    steps_per_epoch: Count | Literal["auto"] | None = None
    batch_size: Count = 64
    balance_classes: bool = False
    balance_kinds: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    focus: Fraction = 0.0
    optimizer: Literal["adam", "muon"] = "adam"
    mixed_precision: bool = False
    learning_rate: Positive = 4e-3
    weight_decay: Weight = 0.0
    schedule: Literal["cosine", "constant"] = "cosine"
    validation_fraction: Fraction = 0.1
    augmentation: Augmentation = Augmentation()
    remember: bool = False
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dataset is not None:
            check_name("dataset", self.dataset, DATASETS)
        counts, num_classes = self.num_prototypes, len(self.class_names)
        trained = self.pretrain_epochs or self.backbone_weights or self.start_from
        refuse(
            *(
                (getattr(self, k) == math.inf, f"`{k}` must be finite")
                for k in self.__struct_fields__
            ),
            (self.start_from and self.backbone_weights, "set start_from or backbone_weights"),
            (self.decoder and self.focus, "set decoder or focus"),
            (
                self.kind.verifies and any(getattr(self, key) for key in _NOT_FOR_VERIFIERS),
                f"a verifier takes none of {', '.join(_NOT_FOR_VERIFIERS)}",
            ),
            (
                self.kind.verifies and not PREPROCESSINGS[self.preprocessing].personal,
                "a verifier needs preprocessing=signature, strokes or ink",
            ),
            (self.multi_label and self.protocol, "a `protocol` needs one label an image"),
            (
                self.backbone_weights and not BACKBONES[self.backbone].takes_weights,
                "`backbone_weights` needs backbone=densenet121, dinov2_small, resnet18, resnet50 "
                "or applications:NAME. To train from scratch, use images_gmp",
            ),
            (
                trained and not self.kind.has_backbone,
                f"network={self.network} has no backbone: set pretrain_epochs=0, and neither "
                "backbone_weights nor start_from",
            ),
            (
                self.freeze_backbone and not trained,
                "`freeze_backbone` needs `pretrain_epochs`, `backbone_weights` or `start_from`. "
                "To train from scratch, use images_gmp",
            ),
            (
                isinstance(counts, tuple) and self.discovers and 0 < num_classes != len(counts),
                f"`num_prototypes` must be one count, or one for each of the {num_classes} classes",
            ),
            (
                counts == "auto" and self.kind.has_prototypes and not self.discovers,
                "num_prototypes=auto needs `discovery_epochs`, which find the counts, "
                "and one label an image",
            ),
        )

    @property
    def discovers(self) -> bool:
        """Whether training finds each class's kinds, and teaches one prototype to each."""
        return self.discovery_epochs > 0 and self.kind.has_prototypes and not self.multi_label

    @property
    def remembers(self) -> bool:
        return self.remember and self.kind.has_prototypes and not self.multi_label

    @property
    def keeps_features(self) -> bool:
        """Whether its head is trained alone, on the features of a backbone that came trained."""
        is_given = self.backbone_weights or self.start_from
        return bool(self.kind.head and is_given and not self.pretrain_epochs)

    @classmethod
    def read(cls, path: str | Path) -> Self:
        return cls.from_fields(formats.read(Path(path)), f"Invalid recipe {path}")

    @classmethod
    def from_fields(cls, fields: Any, context: str) -> Self:
        formats.check_version(fields, context)
        return schemas.convert(fields, cls, context)

    def to_json(self) -> bytes:
        return formats.encode(self)

    def replace(self, **overrides: Any) -> Self:
        """A checked copy with other values. `augmentation.shift` and the like reach inside."""
        fields = msgspec.to_builtins(self)
        if overrides.get("start_from") and self.backbone_weights == PRETRAINED:
            fields["backbone_weights"] = None  # that model's backbone takes their place
        if (network := NETWORKS.get(str(overrides.get("network")))) and not network.has_backbone:
            fields["pretrain_epochs"] = 0
        for key, value in schemas.plain(overrides, "Invalid setting").items():
            outer, _, inner = key.partition(".")
            if inner and isinstance(fields.get(outer), dict):
                fields[outer][inner] = value
            else:
                fields[key] = value
        return self.from_fields(fields, "Invalid setting")

    def with_parts(self) -> Self:
        """With the default `parts` written out, since they change with the number of classes."""
        settles = self.parts is None and self.kind.has_parts
        return self.replace(parts=self.parts_in_use) if settles else self

    def architecture(self) -> dict[str, Any]:
        """In JSON's types, all that trained weights depend on."""
        fields = msgspec.json.decode(msgspec.json.encode(self))
        fields["calibrate"] = self.calibrates
        keys = [key for key in NetworkSpec.__struct_fields__ if key not in _NOT_ARCHITECTURE]
        derived = {"classes": len(self.class_names), "competes": self.competition > 0}
        # A later key counts only where it is set, so a stored record stays what it was.
        later = {key: fields[key] for key in keys if key in LATER and fields[key] != LATER[key]}
        first = {key: fields[key] for key in keys if key not in LATER}
        return first | derived | later

    def open(self, data: Data = None) -> Source:
        task = [open_forgeries] if self.kind.verifies else [open_multi_label] * self.multi_label
        return open_source(data, self.dataset, self.class_names, task, self.reads_scans)

    def load_data(self, source: Data = None, *, skip_bad: bool = False) -> Dataset:
        """The recipe's data set, or `source`, as its network takes it."""
        source = self.open(source)
        data = source.load(
            self,
            self.class_names or source.classes_to_learn(()),
            skip_bad,
            checks.check_multi_hot if self.multi_label else checks.check_labels,
        )
        protocol = self.protocol or source.protocol
        return protocols.divide(data, protocol, self.split) if protocol else data
