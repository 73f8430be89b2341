"""From a model and data to the two files."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_gmpcaps.auditing import findings, page, table, verdicts
from keras_gmpcaps.datasets import Data, Dataset, Source
from keras_gmpcaps.inference import Classifier, Model
from keras_gmpcaps.reports import evaluation
from keras_gmpcaps.utils import files, ownership
from keras_gmpcaps.utils.errors import UserError

PAGE, TABLE = "index.html", "images.csv"
_SIGNATURE = f"{ownership.SIGNATURE} audit"
_HEAD = 512  # bytes of the page, which hold its signature


def audit(
    model: Model, data: Data, out: str | Path, *, overwrite: bool = False, skip_bad: bool = False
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
    _claim(out := Path(out).expanduser(), overwrite)
    ownership.spare(data, out / TABLE)  # an earlier audit's table is a label file too
    classifier = Classifier.load(model)
    if classifier.multi_label or classifier.verifies:
        raise UserError("The audit needs a model that gives each image one label.")
    _check_apart(out, source := evaluation.source_for(classifier, data))
    dataset, names = _load(classifier, source, skip_bad)
    judged = verdicts.judge(classifier, dataset, names)
    found = findings.find(judged)
    write(judged, found, _about(model, classifier, source, dataset), out, overwrite)
    return _summary(judged, found) | {"skipped": list(dataset.skipped)}


def write(
    judged: verdicts.Verdicts,
    found: findings.Findings,
    about: page.About,
    out: Path,
    overwrite: bool = False,
) -> None:
    rows = table.render(judged, found)
    text = page.render(judged, found, about, _signature(rows))
    _claim(out, overwrite)  # the model may have run for many minutes
    with files.together(out) as draft:
        (draft / TABLE).write_bytes(rows)
        (draft / PAGE).write_bytes(text)


def _load(classifier: Classifier, source: Source, skip_bad: bool) -> tuple[Dataset, Sequence[str]]:
    """In the data's own splits. A recipe's protocol would renumber images, and leave some out."""
    if classifier.recipe:
        names = classifier.class_names
        return source.load(classifier.spec, names, skip_bad), names
    return evaluation.labelled(classifier, source, skip_bad)


def _signature(rows: bytes) -> str:
    """The page vouches for the table, so one in which the user has corrected labels is kept."""
    return f"{_SIGNATURE} {hashlib.sha256(rows).hexdigest()}"


def _claim(out: Path, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out} is a file. Give --out the name of a folder.")
    files.complete(out)
    targets = [out / PAGE, out / TABLE]
    for target in filter(Path.is_dir, targets):
        raise IsADirectoryError(f"The folder {target} is in the way. Move it, or write elsewhere.")
    ownership.claim(targets, _is_ours, overwrite, "an audit")


def _is_ours(path: Path) -> bool:
    if not (path.is_file() and path.with_name(PAGE).is_file()):
        return False
    signature = _SIGNATURE if path.name == PAGE else _signature(path.read_bytes())
    with path.with_name(PAGE).open("rb") as file:
        return f'<meta name="generator" content="{signature}'.encode() in file.read(_HEAD)


def _check_apart(out: Path, source: Source) -> None:
    """Both where `out` leads and the way there count, since a class's folder may be a link."""
    way = Path(os.path.normpath(out.absolute())).parents
    if source.path and any(x.resolve().is_relative_to(source.path.resolve()) for x in (out, *way)):
        raise UserError(f"{out} is inside the data, {source.path}. Choose an --out elsewhere.")


def _about(model: Model, classifier: Classifier, source: Source, dataset: Dataset) -> page.About:
    name = Path(model).name if isinstance(model, str | Path) else classifier.model.name
    published = classifier.recipe.dataset if classifier.recipe and not source.is_own else None
    return page.About(
        model=classifier.entry.name if classifier.entry else name,
        data=published or (source.path.resolve().name if source.path else "the given images"),
        terms=None if source.is_own else dataset.terms,
        skipped=dataset.skipped,
    )


def _summary(judged: verdicts.Verdicts, found: findings.Findings) -> dict[str, Any]:
    return {
        "images": len(judged.data),
        "rare_kinds": len(found.rare),
        "often_wrong_kinds": len(found.often_wrong),
        "likely_wrong_labels": len(found.suspects),
        "duplicates": len(found.copies),
        "trained_on": None if judged.trained is None else int(judged.trained.sum()),
    }
