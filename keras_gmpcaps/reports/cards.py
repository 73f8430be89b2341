"""A model folder's card: a page of Markdown made from its recipe and metrics, and its gallery."""

import re
from pathlib import Path

import keras

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import sources
from keras_gmpcaps.reports import evaluation
from keras_gmpcaps.utils.files import atomic
from keras_gmpcaps.utils.terminal import visible

CARD, GALLERY = "README.md", "gallery.png"

_MOST_NAMES = 20


def write(name: str | Path, out: Path, data: sources.Source, overwrite: bool) -> None:
    """The gallery is left out if its images would have to come from `data`, and that is None."""
    entry = zoo.info(name)
    has_images = data is not None or not sources.needs_files(entry.recipe.dataset)
    for path in (out / CARD, out / GALLERY):
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")
    page = text(entry, has_images)
    if has_images and _has_gallery(entry):
        evaluation.draw_prototypes(name, out / GALLERY, data)
    with atomic(out / CARD) as draft:
        draft.write_text(page, encoding="utf-8")


def text(entry: zoo.Entry, has_images: bool = True) -> str:
    sections = {
        "Architecture": _architecture(entry),
        "Data": _data(entry),
        "Figures": _figures(entry),
        "Training": _training(entry),
        "Gallery": _gallery(entry, has_images),
    }
    blocks = [f"# {_plain(entry.name)}", _plain(entry.recipe.description)]
    blocks += [f"## {title}\n\n{body}" for title, body in sections.items() if body]
    return "\n\n".join([*filter(None, blocks), "<!-- Written by `gmpcaps card`. -->\n"])


def _architecture(entry: zoo.Entry) -> str:
    recipe, note = entry.recipe, ""
    if not recipe.class_names:
        recipe, note = recipe.replace(class_names=["a", "b"]), " It is shown with two classes."
    model = recipe.build()
    rows = [
        (_kind(layer), _size(layer.output.shape[1:]), f"{layer.count_params():,}")
        for layer in model.layers
        if layer.trainable_weights
    ]
    rows.append(("all, with running statistics", "", f"{model.count_params():,}"))
    stem = f" on the `{recipe.backbone}` backbone" if any("backbone" in r for r in rows) else ""
    return (
        f"`{recipe.network}`{stem}, for {_size(recipe.input_shape)} pixels from 0 to 255.{note}\n"
        f"`{zoo.RECIPE}` has every setting.\n\n" + _table(("layer", "output", "parameters"), rows)
    )


def _kind(layer: keras.Layer) -> str:
    return layer.name if isinstance(layer, keras.Model) else type(layer).__name__


def _data(entry: zoo.Entry) -> str:
    names = entry.recipe.class_names
    terms = (entry.metrics or {}).get("terms") or sources.TERMS.get(entry.recipe.dataset or "")
    lines = [_plain(terms or "Your own folder of pictures, with a folder for each class.")]
    if names:
        listed = ", ".join(map(_plain, names[:_MOST_NAMES])) + ", …" * (len(names) > _MOST_NAMES)
        lines.append(f"{len(names)} classes: {listed}")
    return "\n\n".join(lines)


def _figures(entry: zoo.Entry) -> str:
    if (metrics := entry.metrics) is None:
        return "None: this is a recipe without weights."
    earlier = ", before the `finish_epochs`" if entry.recipe.finish_epochs else ""
    titles = {"validation": f"validation accuracy{earlier}", "test": "test accuracy"}
    rows = [
        (title, "{accuracy:.2%}; {errors:,} of {images:,} wrong".format(**score))
        for split, title in titles.items()
        if (score := metrics.get(split))
    ]
    rows += [
        (f"prototypes used in {_plain(level)}", "{used} of {prototypes}".format(**usage))
        for level, usage in metrics.get("usage", {}).items()
    ]
    if not rows:
        return "None were stored with these weights."
    warnings = [f"Warning: {_plain(warning)}" for warning in metrics.get("warnings", ())]
    return "\n\n".join([_table(("of these weights", ""), rows), *warnings])


def _training(entry: zoo.Entry) -> str:
    recipe, metrics = entry.recipe, entry.metrics or {}
    if "enrolled" in metrics:
        return "`gmpcaps enroll` added these classes to another model: " + ", ".join(
            map(_plain, metrics["enrolled"])
        )
    shipped = entry.name in zoo.names() and zoo.info(entry.name).folder == entry.folder
    source = entry.name if shipped else f"{zoo.RECIPE} --out run"
    data = " --data FOLDER" if sources.needs_files(recipe.dataset) else ""
    command = f"```sh\ngmpcaps train {source}{data}\n```"
    if recipe.start_from:
        command += f"\n\nThe backbone starts as that of {_plain(recipe.start_from)}."
    if "history" not in metrics:
        return command
    versions = ", ".join(f"{package} {version}" for package, version in metrics["versions"].items())
    return f"{command}\n\n" + _plain(
        f"Seed {recipe.seed}, on {metrics['training_images']:,} images, took "
        f"{metrics['seconds']:,} s on {metrics['hardware']}, with {versions}."
    )


def _gallery(entry: zoo.Entry, has_images: bool) -> str:
    if _has_gallery(entry):
        picture = f"![The mean and typical training images of each prototype]({GALLERY})"
        return picture if has_images else "None. `gmpcaps card` draws it if it is given `--data`."
    withheld = "It would publish people's signatures. `gmpcaps prototypes` draws it from the scans."
    return withheld if entry.metrics else ""


def _has_gallery(entry: zoo.Entry) -> bool:
    return entry.metrics is not None and entry.recipe.preprocessing != "ink"


def _table(heading: tuple[str, ...], rows: list) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


def _size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _plain(text: str) -> str:
    """`text` as Markdown shows it unchanged. An underscore inside a word is plain already."""
    markup = r"[\\`*<>\[\]|#&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]"
    return re.sub(markup, r"\\\g<0>", visible(text))
