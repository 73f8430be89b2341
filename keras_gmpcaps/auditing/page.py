"""`index.html`: chooses the pictures, and fills in the template."""

import base64
import functools
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from keras_gmpcaps.auditing.findings import ODDS, Findings, Subclass, Tally, is_divided
from keras_gmpcaps.auditing.predictions import Predictions

# The most of each that the page shows. The table has them all.
_SUBCLASSES, _SUSPECTS, _COPIES = 24, 180, 60
_ROW, _SHORTEST_ROW, _IN_ROWS = 6, 2, 6000  # pictures in a subclass's row, and in all such rows
_ROOM = 8_000_000  # characters, for all pictures together
_LARGEST, _SMALLEST, _LOSSLESS = 320, 24, 64  # pixels along the longer side
_SAMPLE = 24  # pictures, on which a size is tried


class About(NamedTuple):
    """What the page says beside the findings. `terms` are those of a published data set."""

    model: str
    data: str
    terms: str | None = None
    skipped: Sequence[Mapping[str, str]] = ()


class Rows(NamedTuple):
    """A subclass's most and least typical images. None is in both."""

    typical: list[int]
    unusual: list[int]

    @classmethod
    def of(cls, subclass: Subclass, length: int) -> "Rows":
        members = subclass.members.tolist()
        typical = min(length, (len(members) + 1) // 2)
        return cls(members[:typical], members[typical:][::-1][:length])


def render(predictions: Predictions, findings: Findings, about: About) -> bytes:
    """Return the page, with its pictures inside it."""
    rows, shown = _rows(findings), _shortened(findings)
    addresses = thumbnails(predictions.data.images, _pictures(shown, rows))
    text = _template().render(
        about=about,
        names=predictions.names,
        found=findings,
        shown=shown,
        rows=rows,
        picture=lambda index: _facts(predictions, index) | {"address": addresses[index]},
        odds=ODDS,
        **_totals(predictions),
    )
    return text.encode(errors="backslashreplace")  # a file's name need not be Unicode


def percent(share: float) -> str:
    """Format a share. It is 0% or 100% only if the share is."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _rows(findings: Findings) -> dict[Subclass, Rows]:
    subclasses = [subclass for each in findings.classes for subclass in each.subclasses]
    length = min(max(_IN_ROWS // (2 * len(subclasses)), _SHORTEST_ROW), _ROW)
    return {subclass: Rows.of(subclass, length) for subclass in subclasses}


def _shortened(findings: Findings) -> Findings:
    return findings._replace(
        rare=findings.rare[:_SUBCLASSES],
        often_wrong=findings.often_wrong[:_SUBCLASSES],
        suspects=findings.suspects[:_SUSPECTS],
        copies=findings.copies[:_COPIES],
    )


def _pictures(shown: Findings, rows: Mapping[Subclass, Rows]) -> list[int]:
    return [
        *(
            index
            for subclass in (*shown.rare, *shown.often_wrong)
            for index in rows[subclass].typical
        ),
        *shown.suspects.tolist(),
        *(index for copy in shown.copies for index in (copy.image, copy.original)),
        *(index for row in rows.values() for index in (*row.typical, *row.unusual)),
    ]


def _facts(predictions: Predictions, index: int) -> dict[str, Any]:
    return {
        "file": str(predictions.files[index]),
        "label": predictions.names[predictions.data.labels[index]],
        "predicted": predictions.names[predictions.predicted[index]],
        "is_wrong": predictions.wrong[index],
        "probability": predictions.probability[index],
        "prototype": predictions.prototype[index],
        "suspicion": predictions.suspicion[index],
        "split": predictions.splits[index],
        "trained": None if predictions.trained is None else predictions.trained[index],
    }


def _totals(predictions: Predictions) -> dict[str, Any]:
    wrong, trained = predictions.wrong, predictions.trained
    splits = {
        name: predictions.splits == name for name in dict.fromkeys(predictions.splits.tolist())
    }
    return {
        "total": Tally.of(wrong),
        "unseen": Tally.of(wrong[predictions.unseen]),
        "trained": None if trained is None else Tally.of(wrong[trained]),
        "splits": [
            (name, Tally.of(wrong[own]), None if trained is None else np.sum(trained[own]))
            for name, own in splits.items()
        ],
        "is_divided": is_divided(predictions),
        "has_prototypes": max(predictions.counts) > 1,
    }


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "counted": counted, "number": "{:,}".format}
    return environment.get_template("page.html")


def thumbnails(images: np.ndarray, shown: Sequence[int]) -> dict[int, str]:
    """Return `data:` addresses by index, as sharp as fits. A repeat in `shown` takes room too."""
    sample = shown[:: max(len(shown) // _SAMPLE, 1)]
    for side, format in _sharpest_first(max(images.shape[1:3])):
        if np.mean([len(_address(images[i], side, format)) for i in sample]) * len(shown) <= _ROOM:
            break
    return {index: _address(images[index], side, format) for index in set(shown)}


def _sharpest_first(side: int) -> Iterator[tuple[int, str]]:
    if side <= _LOSSLESS:
        yield side, "png"
    yield (side := min(side, _LARGEST)), "webp"
    while (side := side * 4 // 5) >= _SMALLEST:
        yield side, "webp"


def _address(image: np.ndarray, side: int, format: str) -> str:
    pixels = image[..., :3] if image.shape[2] in (3, 4) else image.mean(axis=2)
    picture, file = Image.fromarray(pixels.round().astype("uint8")), io.BytesIO()
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    picture.save(file, format, quality=75, method=1)
    return f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"
