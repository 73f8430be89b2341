"""A model folder's card: a page of Markdown made from its recipe and metrics, and its gallery."""

import re
from pathlib import Path

import keras

from keras_gmpcaps import models, zoo
from keras_gmpcaps.datasets import Data
from keras_gmpcaps.datasets.readers.published import DATASETS, needs_files
from keras_gmpcaps.images import PREPROCESSINGS
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.reports import drawings, verification
from keras_gmpcaps.utils import ownership
from keras_gmpcaps.utils.files import atomic
from keras_gmpcaps.utils.text import visible
from keras_gmpcaps.zoo.contents import DET, RECIPE

CARD, GALLERY = "README.md", "gallery.png"

_MOST_NAMES = 20
_RANKS = (
    "**It ranks scans for a person to check, and proves nothing.** Other writers, pens and "
    "scanners give other rates. To set a threshold of your own, run `gmpcaps evaluate MODEL --data "
    "FOLDER` on genuine and forged scans, and give what it prints to `gmpcaps verify --threshold`."
)
_SIGNATURE = "<!-- Written by `gmpcaps card`. -->"
# What the Hugging Face Hub reads. The licence is the owner's to add: it depends on the data.
_HEADER = """---
library_name: keras-gmpcaps
pipeline_tag: image-classification
tags: [keras, capsule-network]
---"""


def write(name: str | Path, out: Path, data: Data, overwrite: bool, skip_bad: bool = False) -> None:
    """The gallery is left out if its images would have to come from `data`, and that is None."""
    from keras_gmpcaps.reports.plots import canvas, gallery  # imports Matplotlib

    entry = zoo.info(name)
    has_images = data is not None or not needs_files(entry.recipe.dataset)
    draws = has_images and _has_gallery(entry)
    ownership.claim([out / CARD, *[out / GALLERY] * draws], is_ours, overwrite, "a card")
    page = text(entry, has_images)
    if draws:
        dataset = entry.recipe.load_data(data, skip_bad=skip_bad)
        survey = drawings.surveyed(Classifier.load(name), dataset)
        canvas.save(gallery.gallery(survey, entry.recipe.class_names), out / GALLERY)
    with atomic(out / CARD) as draft:
        draft.write_text(page, encoding="utf-8")


def is_ours(path: Path) -> bool:
    """A card that someone has added to after its last line is theirs."""
    card = path.with_name(CARD)
    page = card.read_bytes().rstrip() if card.is_file() else b""
    signed = page.endswith(_SIGNATURE.encode())
    if path.name != GALLERY:
        return signed and path.name == CARD
    is_format_1 = signed and page.startswith(b"# ")
    return ownership.is_our_picture(path, vouched=is_format_1 and GALLERY.encode() in page)


def text(entry: zoo.Entry, has_images: bool = True) -> str:
    metrics = zoo.Metrics.of(entry.metrics)
    sections = {
        "Architecture": _architecture(entry),
        "Data": _data(entry, metrics),
        "Figures": _rates(metrics) if metrics.verification else _figures(entry, metrics),
        "Forgeries": _forgeries(entry, metrics),
        "Training": _training(entry, metrics),
        "Gallery": _gallery(entry, has_images),
    }
    blocks = [_HEADER, f"# {_plain(entry.name)}", _plain(entry.recipe.description)]
    blocks += [f"## {title}\n\n{body}" for title, body in sections.items() if body]
    return "\n\n".join([*filter(None, blocks), _SIGNATURE]) + "\n"


def _architecture(entry: zoo.Entry) -> str:
    recipe, note = entry.recipe, ""
    if not (recipe.class_names or recipe.kind.verifies):
        recipe, note = recipe.replace(class_names=["a", "b"]), " It is shown with two classes."
    if recipe.num_prototypes == "auto" and recipe.discovers:
        recipe, note = recipe.replace(num_prototypes=1), f"{note} Training finds the counts."
    model = models.build(recipe)
    rows = [
        (_kind(layer), _size(layer.output.shape[1:]), f"{layer.count_params():,}")
        for layer in model.layers
        if layer.trainable_weights
    ]
    rows.append(("all, with running statistics", "", f"{model.count_params():,}"))
    stem = f" on the `{recipe.backbone}` backbone" if any("backbone" in r for r in rows) else ""
    return (
        f"`{recipe.network}`{stem}, for {_size(recipe.input_shape)} pixels from 0 to 255.{note}\n"
        f"`{RECIPE}` has every setting.\n\n" + _table(("layer", "output", "parameters"), rows)
    )


def _kind(layer: keras.Layer) -> str:
    return layer.name if isinstance(layer, keras.Model) else type(layer).__name__


def _data(entry: zoo.Entry, metrics: zoo.Metrics) -> str:
    names, dataset = entry.recipe.class_names, entry.recipe.dataset
    terms = metrics.terms or (dataset and DATASETS[dataset].terms)
    own = "genuine and forged scans" if entry.recipe.kind.verifies else "pictures"
    lines = [_plain(terms or f"Your own folder of {own}, with a folder for each class.")]
    if names:
        listed = ", ".join(map(_plain, names[:_MOST_NAMES])) + ", …" * (len(names) > _MOST_NAMES)
        lines.append(f"{len(names)} classes: {listed}")
    return "\n\n".join(lines)


def _figures(entry: zoo.Entry, metrics: zoo.Metrics) -> str:
    if entry.metrics is None:
        return "None: this is a recipe without weights."
    earlier = ", before the `finish_epochs`" if entry.recipe.finish_epochs else ""
    scores = {f"validation accuracy{earlier}": metrics.validation, "test accuracy": metrics.test}
    rows = [
        (title, f"{score.accuracy:.2%}; {score.errors:,} of {score.images:,} wrong")
        for title, score in scores.items()
        if score
    ]
    rows += [
        (f"prototypes used in {_plain(level)}", f"{usage.get('used')} of {usage.get('prototypes')}")
        for level, usage in (metrics.usage or {}).items()
    ]
    if not rows:
        return "None were stored with these weights."
    warnings = [f"Warning: {_plain(warning)}" for warning in metrics.warnings or ()]
    exact = ["An image is right if it gets all its labels and no other."] * entry.recipe.multi_label
    return "\n\n".join([_table(("of these weights", ""), rows), *exact, *warnings])


def _rates(metrics: zoo.Metrics) -> str:
    heading = "unseen writers", "references", *verification.RATES.values()
    rows, measured = [], metrics.verification or {}
    for split, figures in measured.items():
        for rates in figures["rates"]:
            writers = f"{figures['writers']}, {'held out' if split == 'validation' else 'tested'}"
            rows.append((writers, str(rates["references"]), *verification.percents(rates)))
    threshold = next(iter(measured.values()))["threshold"]
    return (
        f"At its threshold of {threshold:.3f}, which was set on the held-out writers:\n\n"
        + "\n\n".join(
            [_table(heading, rows), *(f"Warning: {_plain(x)}" for x in metrics.warnings or ())]
        )
    )


def _forgeries(entry: zoo.Entry, metrics: zoo.Metrics) -> str:
    if entry.recipe.kind.verifies:
        has_plot = (entry.folder / DET).exists()
        return _RANKS + f"\n\n![False accepts against false rejects]({DET})" * has_plot
    if not PREPROCESSINGS[entry.recipe.preprocessing].personal:
        return ""
    whose, counts = "It", metrics.forgeries
    if counts is None:
        whose = "Its own share is not measured. `cedar_gmp`, a model of this kind,"
        counts = zoo.Metrics.of(zoo.info("cedar_gmp").metrics).forgeries
    assert counts is not None
    return (
        f"It names a signer, and **does not tell a forgery**. {whose} accepts "
        f"{counts['accepted'] / counts['images']:.0%} of CEDAR's {counts['images']:,} skilled "
        "forgeries, even with `--reject-unknown`. Check a signature with `gmpcaps verify`."
    )


def _is_shipped(entry: zoo.Entry) -> bool:
    return entry.name in zoo.names() and zoo.info(entry.name).folder == entry.folder


def _training(entry: zoo.Entry, metrics: zoo.Metrics) -> str:
    recipe = entry.recipe
    if metrics.enrolled:
        return "`gmpcaps enroll` added these classes to another model: " + ", ".join(
            map(_plain, metrics.enrolled)
        )
    source = entry.name if _is_shipped(entry) else f"{RECIPE} --out run"
    data = " --data FOLDER" if needs_files(recipe.dataset) else ""
    command = f"```sh\ngmpcaps train {source}{data}\n```"
    if recipe.start_from:
        command += f"\n\nThe backbone starts as that of {_plain(recipe.start_from)}."
    if not (metrics.versions and metrics.training_images and metrics.seconds):
        return command
    versions = ", ".join(f"{package} {version}" for package, version in metrics.versions.items())
    return f"{command}\n\n" + _plain(
        f"Seed {recipe.seed}, on {metrics.training_images:,} images, took "
        f"{metrics.seconds:,} s on {metrics.hardware}, with {versions}."
    )


def _gallery(entry: zoo.Entry, has_images: bool) -> str:
    if _has_gallery(entry):
        picture = f"![The mean and typical training images of each prototype]({GALLERY})"
        return picture if has_images else "None. `gmpcaps card` draws it if it is given `--data`."
    withheld = "It would publish people's signatures. `gmpcaps prototypes` draws it from the scans."
    return withheld if entry.metrics and not entry.recipe.kind.verifies else ""


def _has_gallery(entry: zoo.Entry) -> bool:
    return entry.metrics is not None and not PREPROCESSINGS[entry.recipe.preprocessing].personal


def _table(heading: tuple[str, ...], rows: list) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


def _size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _plain(text: str) -> str:
    """`text` as Markdown shows it unchanged. An underscore inside a word is plain already."""
    markup = r"[\\`*<>\[\]|#&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]"
    return re.sub(markup, r"\\\g<0>", visible(text))
