"""From picture files to labels."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps import preprocessing as pictures
from keras_gmpcaps import zoo
from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.models import probes
from keras_gmpcaps.prototypes import surveys
from keras_gmpcaps.utils.errors import UserError

Row = dict[str, Any]

_FILES_A_BATCH = 256


def predict(
    model: str | Path, files: str | Path | Iterable[str | Path], *, reject_unknown: bool = False
) -> list[Row]:
    """For each picture its `file`, and its `label`, `probability` and `prototype` or its `error`.

    Args:
        model: A zoo name or a model folder.
        files: One or more picture files, or folders to search for them.
        reject_unknown: Give the label None to a picture that resembles its class too little.
    """
    return list(rows(model, [files] if isinstance(files, str | Path) else files, reject_unknown))


def rows(name: str | Path, files: Iterable[str | Path], reject_unknown: bool) -> Iterator[Row]:
    memory = zoo.memory(name) if reject_unknown else None
    if memory and memory.threshold is None:
        raise UserError(
            f"'{name}' cannot refuse strangers, since it had no held-out images to set a threshold "
            "on. Train it with a validation_fraction above 0."
        )
    model, recipe = zoo.load(name), zoo.info(name).recipe
    tensor, counts = probes.class_lengths(model)
    wanted = {"parts": probes.routed_layers(model)[-1].input} if memory else {}
    probe = probes.probe(model, wanted | {"lengths": tensor})
    waiting = _found(files)
    while batch := list(itertools.islice(waiting, _FILES_A_BATCH)):
        readable, images = [], []
        for row in (row for row in batch if "error" not in row):
            try:
                images.append(pictures.read(row["file"], recipe))
                readable.append(row)
            except ValueError as error:
                row["error"] = str(error)
        if images:
            seen = probes.run(probe, np.stack(images))
            lengths = surveys.by_group(seen["lengths"], counts)
            strange = np.zeros(len(images), bool)
            if memory:
                parts = seen["parts"].reshape(len(images), -1)
                strange = memory.refuses(parts, lengths.sum(axis=2).argmax(axis=1))
            for row, grouped, refused in zip(readable, lengths, strange, strict=True):
                row |= _answer(grouped, recipe.class_names)
                if refused:
                    row |= {"label": None, "prototype": None}
        yield from batch


def _found(paths: Iterable[str | Path]) -> Iterator[Row]:
    for path in paths:
        if not Path(path).is_dir():
            yield {"file": str(path)}
        elif files := folders.pictures(Path(path)):
            yield from ({"file": str(file)} for file in files)
        else:
            yield {"file": str(path), "error": f"The folder {path} has no pictures."}


def _answer(lengths: np.ndarray, class_names: Sequence[str]) -> Row:
    """For one image's prototype lengths, `(classes, most prototypes)`."""
    totals = lengths.sum(axis=1) + 1e-12
    label = totals.argmax()
    return {
        "label": class_names[label],
        "probability": float(totals[label] / totals.sum()),
        "prototype": int(lengths[label].argmax()),
    }
