"""The page of `gmpcaps explain`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageOps

from keras_gmpcaps.datasets import Data
from keras_gmpcaps.inference import Classifier, Model, queries
from keras_gmpcaps.prototypes.parts import cut_out, enlarged, main_piece
from keras_gmpcaps.reports import pages
from keras_gmpcaps.store import manifest
from keras_gmpcaps.utils.errors import UserError

PAGE = "explanations.html"
_MOST, _SIDE = 200, 480  # pictures on a page, and the pixels of their longer side
_FOR_LABEL, _FOR_RIVAL = 3, 2  # parts that are shown
_COLOURS = "#e6194b", "#00b3ff", "#3cdc3c", "#f032e6", "#ff9f1c"
_ORANGE, _OPAQUE = (255, 110, 0), 0.75


class View(NamedTuple):
    """A row's pictures. `parts` has each part with its colour and patch, by whom it speaks for."""

    label: str
    probability: float
    rival: str
    rival_probability: float
    outlined: np.ndarray
    heat: np.ndarray
    parts: dict[str, list[tuple[Any, str, np.ndarray]]]


def write(
    model: Model,
    files: Sequence[str],
    out: Path,
    data: Data | None,
    decisions: Path | None,
    overwrite: bool,
) -> list[str]:
    """Write the page into the folder `out`. Return the errors of the files that cannot be read."""
    if (count := sum(len(queries.pages_of(file)) for file in files)) > _MOST:
        raise UserError(f"A page explains up to {_MOST} pictures. These are {count:,}.")
    manifest.claim(out := out.expanduser(), [PAGE], overwrite, "explanations")
    classifier = Classifier.load(model)
    if data is not None:
        (data := classifier.open(data, decisions)).check_apart(out)
    rows = classifier.iter_explain(files, data, verbose=True)
    explained = [(row, picture and view(row, picture)) for row, picture in rows]
    values = {
        "model": Path(model).name if isinstance(model, str | Path) else classifier.name,
        "explained": explained,
        "has_data": data is not None,
    }
    manifest.claim(out, [PAGE], overwrite, "explanations")  # a file may have come meanwhile
    with manifest.publish(out) as draft:
        (draft / PAGE).write_bytes(pages.render(__package__, PAGE, **values))
    return [row["error"] for row, _ in explained if "error" in row]


def view(row: Any, picture: Image.Image) -> View:
    """Draw a row of `explain` on its upright `picture`."""
    from scipy import ndimage

    if "scores" in row:  # of several labels, the likeliest is explained
        first, second = sorted(row["scores"].items(), key=lambda item: -item[1])[:2]
    else:
        first = row.get("nearest", row["label"]), row["probability"]
        second = row["label_2"], row["probability_2"]
    pixels = np.asarray(picture := ImageOps.contain(picture, (_SIDE, _SIDE)))
    outlined, colours, parts = pixels.copy(), iter(_COLOURS), dict[str, list]()
    for name, most, key in (first[0], _FOR_LABEL, "share"), (second[0], _FOR_RIVAL, "share_2"):
        own = [x | {"share": x[key]} for x in row["parts"] if x["speaks_for"] == name]
        own = sorted((x for x in own if x["share"] > 0), key=lambda x: -x["share"])[:most]
        parts[name] = [
            (x, next(colours), cut_out(pixels, x["region"])) for x in own if x["region"].any()
        ]
        for part, colour, _ in parts[name]:
            inside = main_piece(part["region"], picture.size)
            rim = inside & ~ndimage.binary_erosion(inside, iterations=4)
            outlined[rim] = ImageColor.getrgb(colour)
    return View(
        first[0], first[1], second[0], second[1], outlined, heat(picture, row["evidence"]), parts
    )


def heat(picture: Image.Image, evidence: np.ndarray) -> np.ndarray:
    """Return a picture in grey, under orange where the evidence is positive."""
    strength = (enlarged(evidence, picture.size) / max(evidence.max(), 1e-30)).clip(0, 1)
    grey, cover = np.asarray(picture.convert("L"))[..., None], _OPAQUE * strength[..., None] ** 0.7
    return (grey * (1 - cover) + np.array(_ORANGE) * cover).astype("uint8")
