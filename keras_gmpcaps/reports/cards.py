"""A model folder's card: a page of Markdown made from its recipe and metrics, and its gallery."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from keras_gmpcaps import store
from keras_gmpcaps.datasets import Data
from keras_gmpcaps.datasets.readers.published import DATASETS, needs_files
from keras_gmpcaps.images import PREPROCESSINGS
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import drawings, sheets
from keras_gmpcaps.store import Entry, Metrics, cache, manifest
from keras_gmpcaps.store.folder import DET, RECIPE
from keras_gmpcaps.utils.text import visible

Builder: TypeAlias = Callable[[Recipe], Any]  # `models.Network`, which needs Keras

CARD, GALLERY = "README.md", "gallery.png"

_MOST_NAMES = 20
_FOOTER = "<!-- Written by `gmpcaps card`. -->"
# What the Hugging Face Hub reads. The licence is the owner's to add: it depends on the data.
_HEADER = """---
library_name: keras-gmpcaps
pipeline_tag: image-classification
tags: [keras, capsule-network]
---"""


def write(
    name: str | Path,
    build: Builder,
    out: Path,
    data: Data | None,
    *,
    overwrite: bool,
    skip_bad: bool,
) -> None:
    """Write a model's card into `out` and, if its training images are at hand, its gallery."""
    entry = store.info(name)
    has_images = data is not None or not needs_files(entry.recipe.dataset)
    draws = has_images and entry.metrics is not None and not _may_be_signatures(entry)
    manifest.claim(out, names := [CARD, *[GALLERY] * draws], overwrite, "a card")
    page, figure = text(entry, build, has_images), None
    if draws:
        dataset = entry.recipe.load_data(data, skip_bad=skip_bad)
        survey = drawings.gallery_survey(Classifier.load(name), dataset)
        figure = sheets.gallery(survey, entry.recipe.class_names)
    manifest.claim(out, names, overwrite, "a card")  # a file may have come meanwhile
    with manifest.publish(out) as draft:
        (draft / CARD).write_text(page, encoding="utf-8")
        if figure:
            sheets.save(figure, draft / GALLERY)


def text(entry: Entry, build: Builder, has_images: bool = True) -> str:
    """Return the card in Markdown. `build` makes the network whose layers it lists."""
    metrics = Metrics.of(cache.without_file_names(entry.metrics or {}))
    sections = {
        "Architecture": _architecture(entry.recipe, build),
        "Data": _data(entry.recipe, metrics),
        "Figures": _figures(entry, metrics),
        "Training": _training(entry, metrics),
    }
    if entry.recipe.task.has_classes:
        sections |= {
            "Forgeries": _forgeries(entry, metrics),
            "Gallery": _gallery(entry, has_images),
        }
    blocks = [_HEADER, f"# {_plain(entry.name)}", _plain(entry.recipe.description)]
    blocks += [f"## {title}\n\n{body}" for title, body in sections.items() if body]
    return "\n\n".join([*filter(None, blocks), _FOOTER]) + "\n"


def _architecture(recipe: Recipe, build: Builder) -> str:
    note = ""
    if recipe.reads("class_names") and not recipe.class_names:
        recipe, note = recipe.replace(class_names=["a", "b"]), " It is shown with two classes."
    if recipe.num_prototypes == "auto":
        recipe, note = recipe.replace(num_prototypes=1), f"{note} Training finds the counts."
    model, rows = build(recipe).model, [("layer", "output", "parameters")]
    for layer in (layer for layer in model.layers if layer.trainable_weights):
        name = layer.name if hasattr(layer, "layers") else type(layer).__name__
        rows.append((name, _size(layer.output.shape[1:]), f"{layer.count_params():,}"))
    rows.append(("all, with running statistics", "", f"{model.count_params():,}"))
    stem = f" on the `{recipe.backbone}` backbone" if recipe.reads("backbone") else ""
    return (
        f"`{recipe.network}`{stem}, for {_size(recipe.input_shape)} pixels from 0 to 255.{note}\n"
        f"`{RECIPE}` has every setting.\n\n{_table(rows)}"
    )


def _data(recipe: Recipe, metrics: Metrics) -> str:
    terms = metrics.terms or (recipe.dataset and DATASETS[recipe.dataset].terms)
    lines = [_plain(terms or "Your own pictures.")]
    if names := recipe.class_names:
        listed = ", ".join(map(_plain, names[:_MOST_NAMES])) + ", …" * (len(names) > _MOST_NAMES)
        lines.append(f"{len(names)} classes: {listed}")
    return "\n\n".join(lines)


def _figures(entry: Entry, metrics: Metrics) -> str:
    if entry.metrics is None:
        return "None: this is a recipe without weights."
    task = entry.recipe.task
    figures = "\n".join(
        f"- {_plain(x.strip())}"
        if isinstance(x, str)
        else f"\n{_plain(x.title)}\n\n{_table(x.rows)}"
        for x in task.describe_run(metrics)
    )
    blocks = [figures.strip() or "None were stored with these weights.", task.remark]
    if metrics.validation and entry.recipe.finish_epochs and not metrics.stages:
        blocks.append("Validation was measured before the `finish_epochs`.")
    blocks += [f"Warning: {_plain(warning)}" for warning in metrics.warnings or ()]
    if (entry.folder / DET).exists():
        blocks.append(f"![False accepts against false rejects]({DET})")
    return "\n\n".join(filter(None, blocks))


def _forgeries(entry: Entry, metrics: Metrics) -> str:
    if not _may_be_signatures(entry):
        return ""
    sentences = ["It **does not tell a forgery**. To check a signature, use `gmpcaps verify`."]
    counts = metrics.forgeries or {}
    if counts.get("images") and "accepted" in counts:
        share = f"{counts['accepted'] / counts['images']:.0%} of {counts['images']:,}"
        sentences.append(f"It accepts {share} skilled forgeries.")
    return " ".join(sentences)


def _training(entry: Entry, metrics: Metrics) -> str:
    recipe = entry.recipe
    if metrics.enrolled:
        added = ", ".join(map(_plain, metrics.enrolled))
        return f"`gmpcaps enroll` added these classes to another model: {added}"
    is_shipped = entry.name in store.names() and store.info(entry.name).folder == entry.folder
    source = entry.name if is_shipped else f"{RECIPE} --out run"
    data = " --data FOLDER" if needs_files(recipe.dataset) else ""
    command = f"```sh\ngmpcaps train {source}{data}\n```"
    if recipe.start_from:
        donor = cache.without_paths(recipe.to_fields())["start_from"]
        command += f"\n\nThe backbone starts as that of {_plain(donor)}."
    if not (metrics.versions and metrics.training_images and metrics.seconds):
        return command
    versions = ", ".join(f"{package} {version}" for package, version in metrics.versions.items())
    return f"{command}\n\n" + _plain(
        f"Seed {recipe.seed}, on {metrics.training_images:,} images, took "
        f"{metrics.seconds:,} s on {metrics.hardware}, with {versions}."
    )


def _gallery(entry: Entry, has_images: bool) -> str:
    if entry.metrics is None:
        return ""
    if _may_be_signatures(entry):
        return "None, since it could publish people's handwriting. `gmpcaps prototypes` draws it."
    picture = f"![The mean and typical training images of each prototype]({GALLERY})"
    return picture if has_images else "None. `gmpcaps card` draws it if it is given `--data`."


def _may_be_signatures(entry: Entry) -> bool:
    return PREPROCESSINGS[entry.recipe.preprocessing].personal


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_plain, row))} |" for row in rows]
    return "\n".join([lines[0], "| --- " * len(rows[0]) + "|", *lines[1:]])


def _size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _plain(text: str) -> str:
    """Escape `text` for Markdown. An underscore inside a word is plain already."""
    markup = r"[\\`*<>\[\]|#&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]"
    return re.sub(markup, r"\\\g<0>", visible(text))
