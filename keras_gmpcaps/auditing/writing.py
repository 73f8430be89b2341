"""From a model and data to the audit's page and table."""

import csv
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps import tasks
from keras_gmpcaps.auditing import findings, page
from keras_gmpcaps.auditing.predictions import Predictions, predict
from keras_gmpcaps.datasets import Data, Source
from keras_gmpcaps.inference import Classifier, Model
from keras_gmpcaps.store import manifest
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.text import as_text

PAGE, TABLE = "index.html", "images.csv"


def audit(
    model: Model,
    data: Data | None,
    out: str | Path,
    *,
    overwrite: bool = False,
    skip_bad: bool = False,
) -> dict[str, Any]:
    """Write a page about the data's kinds, wrong labels and duplicates, and a row for each image.

    Args:
        model: Whatever `Classifier.load` takes.
        data: As for `train`. All its splits are audited. None is the recipe's own data set.
        out: The folder for `index.html` and `images.csv`.
        overwrite: Replace an earlier audit there.
        skip_bad: Go on without the files that cannot be read, and list them as `skipped`.

    Returns:
        The numbers of `images`, `rare_kinds`, `often_wrong_kinds`, `likely_wrong_labels` and
        `duplicates`; that of the images `trained_on`, or None if it is not recorded; `skipped`.
    """
    manifest.claim(out := Path(out).expanduser(), [PAGE, TABLE], overwrite, "an audit")
    if (
        isinstance(data, str | Path)
        and Path(data).expanduser().resolve() == (out / TABLE).resolve()
    ):
        raise FileExistsError(f"{data} is an input, and would be replaced. Write elsewhere.")
    classifier = Classifier.load(model)
    if classifier.task is not tasks.CLASSIFICATION:
        raise UserError("The audit needs a model that gives each image one label.")
    _check_apart(out, source := classifier.open(data))
    # A recipe's protocol would renumber the images, and leave some out.
    dataset, names = classifier.load_labelled(source, skip_bad, use_protocol=False)
    found = findings.find(predictions := predict(classifier, dataset, names))
    name = Path(model).name if isinstance(model, str | Path) else classifier.model.name
    published = classifier.recipe.dataset if classifier.recipe and not source.is_own else None
    about = page.About(
        model=classifier.entry.name if classifier.entry else name,
        data=published or (source.path.resolve().name if source.path else "the given images"),
        terms=None if source.is_own else dataset.terms,
        skipped=dataset.skipped,
    )
    write(predictions, found, about, out, overwrite)
    return {
        "images": len(predictions.data),
        "rare_kinds": len(found.rare),
        "often_wrong_kinds": len(found.often_wrong),
        "likely_wrong_labels": len(found.suspects),
        "duplicates": len(found.copies),
        "trained_on": None if predictions.trained is None else int(predictions.trained.sum()),
        "skipped": list(dataset.skipped),
    }


def write(
    predictions: Predictions,
    found: findings.Findings,
    about: page.About,
    out: Path,
    overwrite: bool,
) -> None:
    """Write the page and the table into `out`, both or neither."""
    manifest.claim(out, [PAGE, TABLE], overwrite, "an audit")  # a file may have come meanwhile
    with manifest.publish(out) as draft:
        (draft / TABLE).write_bytes(_table(predictions, found))
        (draft / PAGE).write_bytes(page.render(predictions, found, about))


def _table(predictions: Predictions, found: findings.Findings) -> bytes:
    files = [as_text(str(file)) for file in predictions.files]
    names = np.array([as_text(name) for name in predictions.names], object)
    originals = {copy.image: files[copy.original] for copy in found.copies}
    indices, trained = range(len(files)), predictions.trained
    columns = {
        "file": files,
        "label": names[predictions.data.labels],
        "predicted": names[predictions.predicted],
        "probability": _rounded(predictions.probability),
        "prototype": predictions.prototype.tolist(),
        "suspicion": _rounded(predictions.suspicion),
        "likely_wrong": np.isin(indices, found.suspects).astype(int).tolist(),
        "typicality": _rounded(predictions.typicality),
        "split": predictions.splits.tolist(),
        "trained_on": [""] * len(files) if trained is None else trained.astype(int).tolist(),
        "duplicate_of": [originals.get(index, "") for index in indices],
    }
    text = io.StringIO()
    csv.writer(text).writerow(columns)
    # Quoted, since a spreadsheet may also divide at semicolons and tabs.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*columns.values(), strict=True))
    return text.getvalue().encode(errors="backslashreplace")  # a file's name need not be Unicode


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in values.tolist()]


def _check_apart(out: Path, source: Source) -> None:
    """Both where `out` leads and the way there count, since a class's folder may be a link."""
    way = Path(os.path.normpath(out.absolute())).parents
    if source.path and any(x.resolve().is_relative_to(source.path.resolve()) for x in (out, *way)):
        raise UserError(f"{out} is inside the data, {source.path}. Choose an --out elsewhere.")
