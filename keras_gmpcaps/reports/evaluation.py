"""A model folder's answers: on a labelled data set, and as a picture."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gmpcaps import preprocessing as pictures
from keras_gmpcaps import prototypes, zoo
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.sources import Source
from keras_gmpcaps.models import decoder
from keras_gmpcaps.prototypes import health

_GALLERY_IMAGES = 20_000  # at most


def score(survey: prototypes.Survey) -> dict[str, Any]:
    errors = int(np.sum(survey.probabilities.argmax(axis=1) != survey.labels))
    count = len(survey.labels)
    return {"accuracy": (count - errors) / count, "errors": errors, "images": count}


def measure(model: keras.Model, split: Split) -> dict[str, Any]:
    """Accuracy, and all figures of the prototypes."""
    survey = prototypes.survey(model, split.images, split.labels)
    return score(survey) | health.figures(model, survey)


def evaluate(name: str | Path, data: Source = None) -> dict[str, Any]:
    """`measure` on the test images of the data, or on its training images if it has no others."""
    model, dataset = zoo.load(name), zoo.info(name).recipe.load_data(data)
    split = "test" if dataset.test else "train" if dataset.train.files is None else "folder"
    return {"split": split} | measure(model, dataset.test or dataset.train)


def draw_prototypes(
    name: str | Path, out: Path, data: Source = None, image: str | None = None
) -> None:
    """Draw the gallery of the training images or, for the file `image`, why it gets its label."""
    from keras_gmpcaps.reports.plots import canvas, gallery  # imports Matplotlib

    canvas.check_format(out)
    if image and out.exists() and Path(image).exists() and out.samefile(image):
        raise FileExistsError(f"The picture would replace {image}. Choose another --out.")
    model, recipe = zoo.load(name), zoo.info(name).recipe
    pixels = None if image is None else pictures.read(image, recipe)
    dataset = recipe.load_data(data)
    split = (dataset.train or dataset.test).sample(_GALLERY_IMAGES)
    survey = prototypes.survey(model, split.images, split.labels)
    if pixels is None:
        figure = gallery.gallery(survey, recipe.class_names)
    else:
        single = prototypes.survey(model, pixels[None])
        figure = gallery.explanation(single, survey, recipe.class_names)
    canvas.save(figure, out)


def draw_reconstructions(name: str | Path, out: Path, data: Source = None) -> None:
    """Draw the decoder's view of a few test images, or of training images if there are none."""
    from keras_gmpcaps.reports.plots import canvas, reconstructions  # imports Matplotlib

    canvas.check_format(out)
    model, dataset = zoo.load(name), zoo.info(name).recipe.load_data(data)
    images = (dataset.test or dataset.train).sample(len(decoder.OFFSETS)).images
    decoded, varied = decoder.reconstruct(model, images), decoder.vary(model, images[0])
    canvas.save(reconstructions.reconstructions(images, decoded, varied, decoder.OFFSETS), out)
