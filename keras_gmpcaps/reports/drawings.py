"""Draws the pictures that a user asks for, and never writes one over an input."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps

from keras_gmpcaps.datasets import Data, Dataset
from keras_gmpcaps.images import decoding, pages, reading
from keras_gmpcaps.inference import Classifier, Model, queries
from keras_gmpcaps.prototypes.parts import part_prototypes
from keras_gmpcaps.prototypes.surveys import Survey
from keras_gmpcaps.reports import explanations, sheets
from keras_gmpcaps.store.folder import RECIPE
from keras_gmpcaps.tasks.verification import NO_CLASSES
from keras_gmpcaps.utils.errors import UserError, refuse
from keras_gmpcaps.utils.progress import Progress

_GALLERY_IMAGES, _PART_IMAGES, _MOST_PROTOTYPES = 20_000, 1000, 96  # at most
_MOST_PAGES, _SIDE = 50, 640  # of a preview


def draw_prototypes(
    model: Model,
    out: str | Path,
    data: Data | None = None,
    image: str | Path | None = None,
    *,
    parts: bool = False,
    skip_bad: bool = False,
) -> None:
    """Draw what each class prototype has learned or, for the file `image`, why it gets its label.

    Examples:
        ```python
        gmp.draw_prototypes("digits_gmp", "gallery.png")
        ```

    Args:
        model: Whatever `Classifier.load` takes.
        out: The picture to write: .png, .svg or .pdf.
        data: As for `train`. Its training images are shown.
        image: A picture file to explain.
        parts: Draw the prototypes of the parts, in place of those of the classes.
        skip_bad: Go on without the files of `data` that cannot be read.
    """
    sheets.check_format(out := Path(out).expanduser())
    classifier = Classifier.load(model)
    refuse((image and parts, "Choose one of --image and --parts."))
    if image:
        reading.read(image, classifier.spec)  # so that a bad one is refused at once
    dataset, names = load_for_picture(classifier, data, skip_bad, out, [image] if image else [])
    if image:
        row, picture = next(classifier.iter_explain([image], dataset))
        assert picture
        view = explanations.view(row, picture)
        views = {"its parts": view.outlined, "the evidence": view.heat}
        title = f"{view.label}, {view.probability:.1%}, and the most similar training pictures"
        figure = sheets.explanation(title, views, row["examples"])
    elif parts:
        images = (dataset.train or dataset.test).sample(_PART_IMAGES).images
        outputs, found = classifier.for_data(Progress(False)).attribute(images)
        prototypes = list(part_prototypes(found, outputs.class_id, len(names)))
        figure = sheets.parts(prototypes[:_MOST_PROTOTYPES], images, found.regions, names)
    else:
        figure = sheets.gallery(gallery_survey(classifier, dataset), names)
    sheets.save(figure, out)


def draw_previews(
    model: Model, files: Sequence[str], out: Path, region: queries.Region = None
) -> list[str]:
    """Draw each file beside the model's input. Return the errors of those that it cannot take."""
    sheets.check_format(out)
    names = [name for file in files for name in queries.pages_of(file)]
    if not 1 <= len(names) <= _MOST_PAGES:
        raise UserError(f"A preview shows 1 to {_MOST_PAGES} pages. These are {len(names):,}.")
    _check_free(out, names)
    classifier, rows = Classifier.load(model), []
    spec, part = classifier.spec, queries.part_for(classifier.spec, classifier.engine, region)
    for name in names:
        picture = None
        try:
            whole = decoding.decode(name, 3, spec.white_level, least_side=_SIDE)
            picture = np.asarray(ImageOps.contain(whole, (_SIDE, _SIDE)))
            rows.append(
                sheets.Preview(name, picture, reading.start_reading(name, spec, part=part)())
            )
        except UserError as error:
            rows.append(sheets.Preview(str(error), picture))
    sheets.save(sheets.previews(rows), out)
    return [row.caption for row in rows if row.given is None]


def gallery_survey(classifier: Classifier, dataset: Dataset) -> Survey:
    """Return the survey of the images that a gallery shows."""
    split = (dataset.train or dataset.test).sample(_GALLERY_IMAGES)
    return classifier.engine.survey(split.images, split.labels)


def load_for_picture(
    classifier: Classifier,
    data: Data | None,
    skip_bad: bool,
    out: Path,
    inputs: Sequence[str | Path] = (),
) -> tuple[Dataset, Sequence[str]]:
    """Return the images and class names for a picture, if `out` would replace none of them."""
    if not classifier.task.has_classes:
        raise UserError(NO_CLASSES)
    dataset, names = classifier.load_labelled(source := classifier.open(data), skip_bad)
    files = [file for x in dataset.splits().values() if x.files is not None for file in x.files]
    _check_free(out, [*inputs, *files, *(bad["file"] for bad in dataset.skipped)], source.path)
    return dataset, names


def _check_free(out: Path, inputs: Sequence[str | Path], data: Path | None = None) -> None:
    """Naming a picture asks for it to be replaced, but never an input or a model's file."""
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder. Give --out the name of a picture.")
    if not (out.exists() or out.is_symlink()):
        return
    places = out.resolve(), out.parent.resolve()  # it, or a folder above it, may be a link
    in_data = data and any(x.is_relative_to(data.resolve()) for x in places)
    is_input = any(pages.located(file)[0].resolve() == places[0] for file in inputs)
    if in_data or is_input or (out.parent / RECIPE).exists():
        raise FileExistsError(
            f"{out} is in the way, and it is an input, or lies in the data or in a model folder. "
            "Move it away, or write elsewhere."
        )
