"""Reads what format 1 stored. No other module knows that format.

A recipe of format 1 left out most keys that were at their default, and held keys that its network
did not read. Its folders had no manifest.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.recipes import Recipe

# What each absent key stood for. Never change a value. Give a new key the value that does what
# format 1 did. The first two groups are in the order in which format 1 wrote them.
_ALWAYS_WRITTEN: dict[str, Any] = json.loads("""{
    "format_version": 1, "description": "", "dataset": null, "protocol": null, "split": 0,
    "input_shape": null, "class_names": [], "preprocessing": "resize", "network": "gmp_capsnet",
    "backbone": "compact", "backbone_width": 32, "backbone_depth": 2, "stem_filters": 256,
    "stem_kernel": 9, "decoder": false, "parts": null, "num_prototypes": 3, "capsule_dim": 16,
    "num_iterations": 3, "beta": 0.001, "competition": 1.0, "normalize": true,
    "exact_gradients": true, "start_from": null, "backbone_weights": null, "pretrain_epochs": 0,
    "freeze_backbone": false, "epochs": 10, "finish_epochs": 0, "steps_per_epoch": null,
    "batch_size": 64, "balance_classes": false, "focus": 0.0, "learning_rate": 0.004,
    "weight_decay": 0.0, "schedule": "cosine", "validation_fraction": 0.1, "augmentation": {},
    "remember": false, "seed": 0
}""")
_WRITTEN_IF_SET: dict[str, Any] = json.loads("""{
    "white_level": null, "calibrate": false, "conv_parts": [], "routing": "dynamic", "deep": false,
    "share_positions": false, "multi_label": false, "head_filters": 128, "sharpness": 1.0,
    "pretrain_rate": null, "discovery_epochs": 0, "finetune_epochs": 2, "finetune_rate": 2e-5,
    "balance_kinds": 0.0, "optimizer": "adam", "mixed_precision": false
}""")
_ADDED_SINCE: dict[str, Any] = {
    "file_column": None,
    "label_column": None,
    "offset": 0.0,
    "start_alike": False,
    "dropout": 0.0,
    "guides": True,
    "kind_names": [],
    "reweight": False,
    "num_parts": 0,
    "prototypes_per_part": 1,
}
_FORMER_EM = "keras_gmpcaps>LogisticEM"  # what "em" computed
_DEFAULTS = _ALWAYS_WRITTEN | _WRITTEN_IF_SET | _ADDED_SINCE


def read_recipe(fields: Any, context: str) -> Recipe:
    """Return the recipe that `fields` stand for, in any format. An error starts with `context`."""
    if not _is_format_1(fields):
        return Recipe.from_fields(fields, context)
    filled = _filled(fields, len(fields.get("class_names") or ())) | {"format_version": 2}
    return Recipe.from_fields(filled, context, inherited=filled)


def read_metrics(metrics: dict[str, Any], recipe_fields: Any) -> dict[str, Any]:
    """Return the metrics that were stored beside a recipe, with their `architecture` filled in."""
    if not _is_format_1(recipe_fields):
        return metrics
    stored = metrics["architecture"]
    filled = _filled(stored, stored.get("classes", 0))
    keys = {*stored, *read_recipe(recipe_fields, "").architecture()}
    return metrics | {"architecture": {key: x for key, x in filled.items() if key in keys}}


def _is_format_1(fields: Any) -> bool:
    return isinstance(fields, Mapping) and fields.get("format_version") == 1


def _filled(fields: Mapping[str, Any], num_classes: int) -> dict[str, Any]:
    filled = _DEFAULTS | dict(fields)
    filled["routing"] = _FORMER_EM if filled["routing"] == "em" else filled["routing"]
    if filled["parts"] is None and num_classes:
        width = 16 if num_classes <= 32 else 32
        first = (
            max(filled["stem_filters"] // 16, 1) if filled["backbone"] == "paper" else width // 4
        )
        filled["parts"] = [[first, 2, 8], [width, 2, 8], [width, 2, 8]]
    return filled


def is_checkpoint_of(archive: Mapping[str, Any], run: Recipe, stage: Recipe, data: str) -> bool:
    """Whether a checkpoint is of this stage: it has a hash of the recipe's text and `data`."""
    fields = _DEFAULTS | run.to_fields() | stage.to_fields()
    fields |= {"format_version": 1, "white_level": None, "calibrate": False}
    fields |= {"routing": "em"} if fields["routing"] == _FORMER_EM else {}
    fields["augmentation"] = {k: x for k, x in fields["augmentation"].items() if x or k != "pen"}
    keys = [key for key, x in _DEFAULTS.items() if key in _ALWAYS_WRITTEN or fields[key] != x]

    def digest(values: Mapping[str, Any]) -> str:
        lines = [f'  "{key}": {json.dumps(values[key], ensure_ascii=False)}' for key in keys]
        return hashlib.sha256(("{\n" + ",\n".join(lines) + "\n}\n" + data).encode()).hexdigest()

    unsettled = fields | {"parts": None}
    is_default = _filled(unsettled, len(run.class_names))["parts"] == fields["parts"]
    return str(archive["arr_0"]) in {digest(fields), digest(unsettled if is_default else fields)}


def read_checkpoint(archive: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's arrays under their present names."""
    if "history" in archive:
        return dict(archive)
    names = {"arr_1": "history", "chances": "sampling_weights", "prototypes": "subclasses"}
    names |= {f"arr_{number + 2}": f"variable_{number}" for number in range(len(archive))}
    return {names.get(name, name): value for name, value in archive.items()}


def read_oracle(state: dict[str, Any], score: float) -> dict[str, Any]:
    """Return a sweep's `oracle.json`. Hyperband's failed trials become complete, with `score`."""
    for trial in state["trials"] if "brackets" in state["oracle"] else ():
        if trial["status"] == "FAILED":
            trial.update(status="COMPLETED", score=score)
    return state


def files_of(folder: Path) -> list[str]:
    """Return the files that we wrote to a folder which has no manifest."""
    patterns: list[str] = []
    listings = _model_files, _unfinished_files, _card_files, _audit_files, _export_files
    for listing in *listings, _sweep_files, _trial_files:
        with contextlib.suppress(OSError, ValueError, TypeError):
            patterns += listing(folder)
    found = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return [path.relative_to(folder).as_posix() for path in found]


def _model_files(folder: Path) -> list[str]:
    text = (folder / "metrics.json").read_text()
    signs = {
        "weights_sha256": ["recipe.json", "metrics.json", "model.weights.h5"],
        "memory_sha256": ["memory.npz"],
        "trained_on_sha256": ["trained_on.npy"],
        "history": ["learning_curve.png"],
        "mistakes": ["mistakes.png"],
        "verification": ["det.png"],
    }
    keys = signs if "weights_sha256" in json.loads(text) else ()
    listed = (name for key in keys if f'"{key}":' in text for name in signs[key])
    drawn_by = b"keras-gmpcaps" if '"stages":' in text else b"Matplotlib"  # first, none was signed
    return [name for name in listed if ".png" not in name or drawn_by in _start(folder / name)]


def _start(path: Path) -> bytes:
    """Return the bytes in which a file names what wrote it."""
    return path.read_bytes()[:512] if path.is_file() else b""


def _unfinished_files(folder: Path) -> list[str]:
    found = []
    for path in folder.glob("checkpoint*.npz"):
        with contextlib.suppress(Exception), path.open("rb") as file:  # it may be a user's
            archive = np.lib.npyio.NpzFile(file)
            found += [path.name] * (archive["arr_0"].dtype == "U64")
    return found


def _card_files(folder: Path) -> list[str]:
    card = (folder / "README.md").read_bytes().rstrip()
    is_ours = card.endswith(b"<!-- Written by `gmpcaps card`. -->")
    return ["README.md", *["gallery.png"] * (b"gallery.png" in card)] * is_ours


def _audit_files(folder: Path) -> list[str]:
    page, sign = _start(folder / "index.html"), b'content="keras-gmpcaps audit '
    tables = (hashlib.sha256(x.read_bytes()).hexdigest() for x in folder.glob("images.csv"))
    has_table = any(sign + digest.encode() in page for digest in tables)
    return ["index.html"] * (sign in page) + ["images.csv"] * has_table


def _export_files(folder: Path) -> list[str]:
    names = "saved_model.pb", "model.onnx", "model.tflite"
    graphs = {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}
    ours = [name for name, x in graphs.items() if b"prototype_id" in x or b"accepted" in x]
    beside = "class_names.json", "assets.extra/class_names.json", "fingerprint.pb"
    return ours and [*ours, *beside, "variables/variables.*"]


def _sweep_files(folder: Path) -> list[str]:
    if not _has_keys(folder / "sweep.json", "format_version", "recipe", "data", "method", "vary"):
        return []
    has_table = b",epochs,parameters,seconds,val_accuracy,status," in _start(folder / "trials.csv")
    is_signed = _has_keys(folder / "sweep.json", "signed_picture")
    drawn_by = b"Matplotlib" if has_table and not is_signed else b"keras-gmpcaps"
    picture = _start(folder / "accuracy.png")
    found = {
        "sweep.json": True,
        "oracle.json": _has_keys(folder / "oracle.json", "oracle", "trials"),
        "trials.csv": has_table,
        "accuracy.png": drawn_by in picture or b"keras-gmpcaps" in picture,
    }
    return [name for name, is_ours in found.items() if is_ours]


def _trial_files(folder: Path) -> list[str]:
    """A trial could be killed while it saved, before the metrics that vouch for the other files."""
    was_saving = folder.parent.name == "trials" and _unfinished_files(folder)
    saved = ["recipe.json", "model.weights.h5", "memory.npz"] if was_saving else []
    return saved + ["trial.json"] * _has_keys(folder / "trial.json", "number", "values", "status")


def _has_keys(path: Path, *keys: str) -> bool:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return set(json.loads(path.read_bytes())) >= set(keys)
    return False
