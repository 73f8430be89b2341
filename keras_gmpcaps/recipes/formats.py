"""A recipe as the text of `recipe.json`."""

import collections
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from keras_gmpcaps.utils.errors import UserError

FORMAT_VERSION = 1

# Format 1's keys, in its order. A later key is written only where it is not at its default, so a
# recipe's text stays what it was: checkpoints know their run by it. Never add to this.
FIRST_KEYS = """
    format_version description dataset protocol split input_shape class_names preprocessing network
    backbone backbone_width backbone_depth stem_filters stem_kernel decoder parts num_prototypes
    capsule_dim num_iterations beta competition normalize exact_gradients start_from
    backbone_weights pretrain_epochs freeze_backbone epochs finish_epochs steps_per_epoch batch_size
    balance_classes focus learning_rate weight_decay schedule validation_fraction augmentation
    remember seed
""".split()  # noqa: SIM905
_FIRST_AUGMENTATIONS = "shift", "rotation", "zoom", "shear", "elastic", "flip", "erase"


def encode(recipe: Any) -> bytes:
    """One key a line."""
    values = _written(recipe, FIRST_KEYS)
    values["augmentation"] = _written(recipe.augmentation, _FIRST_AUGMENTATIONS)
    lines = [f'  "{key}": {json.dumps(x, ensure_ascii=False)}' for key, x in values.items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _written(struct: msgspec.Struct, first_keys: Sequence[str]) -> dict[str, Any]:
    values, fields = msgspec.to_builtins(struct), msgspec.structs.fields(struct)
    changed = [field.name for field in fields if getattr(struct, field.name) != field.default]
    return {key: values[key] for key in (*first_keys, *changed)}


def read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a recipe in JSON: {error}") from error


def check_version(fields: Any, context: str) -> None:
    version = fields.get("format_version") if isinstance(fields, Mapping) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"{context}: format {version} needs a newer keras-gmpcaps.")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in collections.Counter(key for key, _ in pairs).items():
        if count > 1:
            raise UserError(f"it has the key {key!r} twice. Keep one.")
    return dict(pairs)
