"""The review page: the data that its scripts read, and its pictures.

Thumbnails lie sixteen to a sheet. With many pictures, the sheets and whatever only browsing or
saving needs go into a folder beside the page, so that it opens at once.
"""

import base64
import contextlib
import hashlib
import io
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_gmpcaps.auditing.report import Report
from keras_gmpcaps.datasets import Source, decisions
from keras_gmpcaps.images import InputSpec, decoding, reading
from keras_gmpcaps.prototypes import neighbours
from keras_gmpcaps.reports import pages
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.progress import Progress

PAGE, FOLDER = "index.html", "thumbnails"
_INSIDE = 4000  # pictures, up to which the page is one file
_ACROSS, _TILE = 4, 112  # thumbnails in a row of a sheet, and their pixels
_SHARP, _SIDE = 300, 560  # queued pictures that are kept large, and their pixels
_SIMILAR, _LANDMARKS, _SHOWN_GROUPS = 8, 800, 20


class About(NamedTuple):
    """What the page needs beside the report.

    Attributes:
        paths: From the page's folder to each picture.
        terms: Those of a published data set.
        patches: From images to their patches' features, weighted as routing weighs them.
    """

    title: str
    source: Source
    spec: InputSpec
    paths: Sequence[str]
    terms: str | None = None
    skipped: Sequence[Mapping[str, str]] = ()
    patches: Callable[[np.ndarray], np.ndarray] | None = None


def write(report: Report, about: About, folder: Path, progress: Progress) -> None:
    data, root = report.examples.data, about.source.root
    assert data.files is not None
    files = [decisions.name_of(x, root) for x in data.files]
    tile, count = min(max(data.images.shape[1:3]), _TILE), _ACROSS**2
    starts = progress.track(range(0, len(data), count), "Thumbnails")
    sheets = (_sheet(data.images[start : start + count], tile) for start in starts)
    hashed = progress.track(data.files.tolist(), "Hashes")
    details = {
        "files": files,
        "paths": about.paths if root else None,
        "hashes": [decisions.sha256(x) if root else "" for x in hashed],
        "similar": _packed(report.examples.neighbours[1][:, :_SIMILAR], "<i4"),
        "places": _packed(_places(report.examples.points) * 65535, "<u2"),
        "sharp": _sharp(report, about),
    }
    inside = None
    if len(data) <= _INSIDE:
        inside = ["data:image/jpeg;base64," + base64.b64encode(x).decode() for x in sheets]
    else:
        (folder / FOLDER).mkdir()
        for number, sheet in enumerate(sheets):
            (folder / FOLDER / f"{number}.jpg").write_bytes(sheet)
        (folder / FOLDER / "details.js").write_text(f"gotDetails({json.dumps(details)});\n")
    overview = _overview(report, about, files) | {"sheets": inside, "across": _ACROSS, "tile": tile}
    values = {"about": about, "overview": overview, "details": inside and details}
    (folder / PAGE).write_bytes(pages.render(__package__, "page.html", **values))


def _overview(report: Report, about: About, files: list[str]) -> dict[str, Any]:
    labels, kinds = report.examples.labels, np.zeros(len(files), int)
    for number, kind in enumerate(report.kinds):
        kinds[kind.members] = number
    splits, places = np.unique(report.splits, return_inverse=True)
    summary, quality = report.summary(), report.findings["quality"].ranked().tolist()
    # The browser keeps a review under this, so that it never meets another audit's pictures.
    identity = json.dumps([about.title, files, report.names, labels.tolist(), kinds.tolist()])
    return {
        "id": hashlib.sha256(identity.encode()).hexdigest()[:24],
        "names": list(report.names),
        "splitNames": splits.tolist(),
        "labels": _packed(labels, "<i4"),
        "suggested": _packed(report.predicted, "<i4"),
        "kindOf": _packed(kinds, "<i4"),
        "percent": _packed(100 * report.probe.probabilities.max(axis=1), "u1"),
        "splits": _packed(places, "u1"),
        "looks": _packed(report.looks, "u1"),
        "findings": {
            name: {"pictures": x.ranked().tolist(), "skipped": x.skipped}
            for name, x in report.findings.items()
        },
        "faults": {index: str(report.faults[index]) for index in quality},
        "shortcuts": [x._asdict() | {"members": x.members.tolist()} for x in report.minorities],
        "copies": [x._asdict() | {"members": x.members.tolist()} for x in report.groups],
        "kinds": [
            x._asdict()
            | {"members": x.members[:12].tolist(), "errors": x.errors.tolist()}
            | {"open": x.errors[~report.examples.reviewed[x.errors]].tolist()}
            | {"size": len(x.members)}
            for x in report.kinds
        ],
        "accuracy": summary["accuracy"],
        "groups": summary["groups"][:_SHOWN_GROUPS],
        "earlier": about.source.decisions,
    }


def _packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(np.round(values).astype(dtype).tobytes()).decode()


def _sheet(images: np.ndarray, tile: int) -> bytes:
    sheet, file = Image.new("RGB", (_ACROSS * tile,) * 2, "grey"), io.BytesIO()
    for place, picture in enumerate(map(pages.as_picture, images)):
        picture.thumbnail((tile, tile), Image.Resampling.BILINEAR)
        corner = (
            tile * np.array(divmod(place, _ACROSS)[::-1]) + (tile - np.array(picture.size)) // 2
        )
        sheet.paste(picture, tuple(corner.tolist()))
    sheet.save(file, "jpeg", quality=70 if tile == _TILE else 95)
    return file.getvalue()


def _places(points: np.ndarray) -> np.ndarray:
    """Return `(count, 2)` from 0 to 1: t-SNE of some pictures, and the rest by their nearest."""
    from sklearn.manifold import TSNE

    points = neighbours.directions(points)
    points += np.random.default_rng(0).normal(0, 1e-3, points.shape)  # equal ones would break it
    some = neighbours.sample(np.arange(len(points)), _LANDMARKS)
    tsne = TSNE(perplexity=min(30, len(some) / 4), max_iter=400, init="pca", random_state=0)
    fixed = tsne.fit_transform(points[some])
    distances, nearest = neighbours.nearest(points, points[some], 3)
    weights = (distances + 1e-3) ** -2
    places = np.einsum("nk,nkd->nd", weights / weights.sum(axis=1, keepdims=True), fixed[nearest])
    return (places - places.min(axis=0)) / (np.ptp(places, axis=0) + 1e-9)


def _sharp(report: Report, about: About) -> dict[int, dict[str, Any]]:
    """Return a large version of the first pictures of each queue, with any evidence map."""
    queues = [x.ranked() for x in report.findings.values()]
    queues.append(np.array([index for x in report.groups for index in x.members], int))
    order = np.argsort(np.concatenate([np.arange(len(x)) for x in queues]), kind="stable")
    found, data = dict[int, dict[str, Any]](), report.examples.data
    assert data.files is not None
    for index in list(dict.fromkeys(np.concatenate(queues)[order].tolist()))[:_SHARP]:
        image = data.images[index]
        picture, box = pages.as_picture(image), np.array([0, 0, 1, 1])
        with contextlib.suppress(UserError):  # an image of an array has no file
            if about.source.root:
                picture = decoding.decode(
                    data.files[index], 3, about.spec.white_level, least_side=_SIDE
                )
                box = (
                    np.divide(reading.locate(picture, image, about.spec), picture.size * 2)
                    if about.patches
                    else box
                )
        found[index] = {"address": pages.address(picture, _SIDE)}
        if about.patches:
            evidence = _evidence(report, index, about.patches(image[None])[0])
            found[index] |= {"evidence": evidence.tolist(), "box": box.round(4).tolist()}
    return found


def _evidence(report: Report, index: int, patches: np.ndarray) -> np.ndarray:
    """Return, from 0 to 99, each patch's term in the out-of-fold score of the suggested class."""
    kernel = report.probe.kernels[report.folds.numbers[index]][: patches.shape[2]]
    terms = patches @ (kernel[:, report.probe.probabilities[index].argmax()] - kernel.mean(axis=1))
    return (99 * terms.clip(0) / max(terms.max(), 1e-30)).round().astype(int)
