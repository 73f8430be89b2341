"""The pictures that a user asks for by name."""

from collections.abc import Sequence
from pathlib import Path

from keras_gmpcaps import decoder, prototypes
from keras_gmpcaps.datasets import Data, Dataset, Source
from keras_gmpcaps.images import pages, reading
from keras_gmpcaps.inference import Classifier, Model
from keras_gmpcaps.reports import evaluation
from keras_gmpcaps.utils import ownership
from keras_gmpcaps.zoo.contents import RECIPE

_GALLERY_IMAGES = 20_000  # at most


def draw_prototypes(
    model: Model,
    out: str | Path,
    data: Data = None,
    image: str | Path | None = None,
    *,
    skip_bad: bool = False,
) -> None:
    """Draw what each class prototype has learned or, for the file `image`, why it gets its label.

    Args:
        model: Whatever `Classifier.load` takes.
        out: The picture to write: .png, .svg or .pdf.
        data: As for `train`. Its training images are shown.
        image: A picture file to explain.
        skip_bad: Go on without the files of `data` that cannot be read.
    """
    from keras_gmpcaps.reports.plots import canvas, gallery  # imports Matplotlib

    canvas.check_format(out := Path(out).expanduser())
    classifier = Classifier.load(model)
    source = evaluation.source_for(classifier, data)
    pixels = None if image is None else reading.read(image, classifier.spec)
    dataset, names = evaluation.labelled(classifier, source, skip_bad)
    _claim(out, source, dataset, image)
    survey = surveyed(classifier, dataset)
    if pixels is None:
        figure = gallery.gallery(survey, names)
    else:
        single = prototypes.survey(classifier.model, pixels[None])
        figure = gallery.explanation(single, survey, names)
    canvas.save(figure, out)


def draw_reconstructions(
    model: Model, out: Path, data: Data = None, *, skip_bad: bool = False
) -> None:
    """Draw the decoder's view of a few test images, or of training images if there are none."""
    from keras_gmpcaps.reports.plots import canvas, reconstructions  # imports Matplotlib

    canvas.check_format(out)
    classifier = Classifier.load(model)
    source = evaluation.source_for(classifier, data)
    dataset = evaluation.labelled(classifier, source, skip_bad)[0]
    _claim(out, source, dataset, None)
    images = (dataset.test or dataset.train).sample(len(decoder.OFFSETS)).images
    decoded = decoder.reconstruct(classifier.model, images)
    if classifier.multi_label:
        scores = classifier.answers(images).probabilities
        figure = reconstructions.apart(images, decoded, scores, classifier.class_names)
    else:
        varied = decoder.vary(classifier.model, images[0])
        figure = reconstructions.reconstructions(images, decoded, varied, decoder.OFFSETS)
    canvas.save(figure, out)


def surveyed(classifier: Classifier, dataset: Dataset) -> prototypes.Survey:
    """Of the images that a gallery shows."""
    split = (dataset.train or dataset.test).sample(_GALLERY_IMAGES)
    return prototypes.survey(classifier.model, split.images, split.labels)


def _claim(out: Path, source: Source, dataset: Dataset, image: str | Path | None) -> None:
    inputs = [file for x in dataset.splits().values() if x.files is not None for file in x.files]
    inputs += [bad["file"] for bad in dataset.skipped]
    claim_picture(out, [*filter(None, [image]), *inputs], source.path)


def claim_picture(out: Path, inputs: Sequence[str | Path], data: Path | None = None) -> None:
    """Naming a picture asks for it to be replaced, but never an input or a model's file."""
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder. Give --out the name of a picture.")

    def is_free(path: Path) -> bool:
        places = path.resolve(), path.parent.resolve()  # it, or a folder above it, may be a link
        in_data = data and any(x.is_relative_to(data.resolve()) for x in places)
        is_input = any(pages.located(file)[0].resolve() == places[0] for file in inputs)
        return not (in_data or is_input or (path.parent / RECIPE).exists())

    why = "it is an input, or lies in the data or in a model folder"
    ownership.claim([out], is_free, True, "a picture", why)
