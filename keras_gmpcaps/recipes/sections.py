"""A recipe's keys, each declared in one section. docs/reference/recipes.md describes them.

The sections inherit from each other only so that the keys are flat attributes of one class. The
first section, the input, is `images.InputSpec`.
"""

from typing import Annotated, Literal

import msgspec

from keras_gmpcaps.datasets.augmentation import Augmentation
from keras_gmpcaps.datasets.protocols import Protocol
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.recipes.networks import Parts
from keras_gmpcaps.utils.errors import Count, Fraction, Positive, Weight, Whole


class DataKeys(InputSpec, frozen=True, kw_only=True):
    dataset: str | None = None
    protocol: Protocol | None = None
    split: Whole = 0
    file_column: str | None = None
    label_column: str | None = None
    class_names: tuple[str, ...] = ()
    kind_names: tuple[tuple[str, Whole, str], ...] = ()
    validation_fraction: Fraction = 0.1


class BackboneKeys(DataKeys, frozen=True, kw_only=True):
    backbone: str = "compact"
    backbone_width: Annotated[int, msgspec.Meta(ge=1, le=512)] = 32
    backbone_depth: Annotated[int, msgspec.Meta(ge=1, le=16)] = 2
    stem_filters: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 256
    stem_kernel: Count = 9
    backbone_weights: str | None = None
    start_from: str | None = None
    freeze_backbone: bool = False


class HeadKeys(BackboneKeys, frozen=True, kw_only=True):
    network: str = "gmp_capsnet"
    parts: tuple[Parts, ...] | None = None
    conv_parts: tuple[Parts, ...] = ()
    num_parts: Annotated[int, msgspec.Meta(ge=0, le=256)] = 8
    prototypes_per_part: Annotated[int, msgspec.Meta(ge=1, le=64)] = 3
    num_prototypes: Count | tuple[Count, ...] | Literal["auto"] = 3
    capsule_dim: Count = 16
    routing: str = "dynamic"
    num_iterations: Count = 3
    exact_gradients: bool = True
    deep: bool | None = None
    share_positions: bool = False
    normalize: bool = True
    sharpness: Positive = 16.0
    offset: Weight = 1.0
    start_alike: bool = True
    dropout: Fraction = 0.25
    guides: bool = False
    beta: Weight = 1e-3
    competition: Weight = 1.0
    decoder: bool = False
    head_filters: Count = 128


class TaskKeys(HeadKeys, frozen=True, kw_only=True):
    multi_label: bool = False
    calibrate: bool = True
    remember: bool = False


class TrainingKeys(TaskKeys, frozen=True, kw_only=True):
    pretrain_epochs: Whole = 0
    pretrain_rate: Positive | None = None
    discovery_epochs: Whole = 0
    epochs: Count = 10
    finetune_epochs: Count = 2
    finetune_rate: Positive = 2e-5
    finish_epochs: Whole = 0
    steps_per_epoch: Count | Literal["auto"] | None = None
    batch_size: Count = 64
    balance_classes: bool = False
    reweight: bool = False
    balance_kinds: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    focus: Fraction = 0.0
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: Positive = 4e-3
    weight_decay: Weight = 0.0
    schedule: Literal["cosine", "constant"] = "cosine"
    mixed_precision: bool = False
    augmentation: Augmentation = Augmentation()
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
