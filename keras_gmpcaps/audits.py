"""From a model or a recipe, and data, to an audit's folder."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_gmpcaps import store, tasks
from keras_gmpcaps.auditing import page, pixels, table
from keras_gmpcaps.auditing.examples import Examples
from keras_gmpcaps.auditing.report import Opinions, Report, examine
from keras_gmpcaps.datasets import Data, Dataset, Source, Split, arrays
from keras_gmpcaps.images import decoding
from keras_gmpcaps.inference import Classifier, Model
from keras_gmpcaps.inference.classifier import is_export, is_keras_file
from keras_gmpcaps.prototypes.surveys import by_group
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.store import manifest
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.progress import Progress

if TYPE_CHECKING:
    from keras_gmpcaps.models.feature_cache import FeatureCache

TABLE = "images.csv"
_FILES = page.PAGE, TABLE, page.FOLDER
_BLOCK = 1024  # images whose whole outputs are in memory at a time
_FEWEST = 5  # pictures


def audit(
    model: Model,
    data: Data | None,
    out: str | Path,
    *,
    decisions: str | Path | None = None,
    overwrite: bool = False,
    skip_bad: bool = False,
    verbose: bool = True,
) -> dict[str, Any]:
    """Find what is wrong with labelled pictures. Write a page to review it, and a row for each.

    Examples:
        ```python
        gmp.audit("photos_gmp", "pictures", "report")["likely_wrong_labels"]
        ```

    Args:
        model: A recipe such as "photos_gmp", or whatever `Classifier.load` takes.
        data: As for `train`. All its splits are audited. None is the recipe's own data set.
        out: The folder for `index.html` and `images.csv`.
        decisions: A decisions file, as the page saves it. What it settles is not asked again.
        overwrite: Replace an earlier audit there.
        skip_bad: Go on without the files that cannot be read, and list them as `skipped`.
        verbose: Show progress on standard error.

    Returns:
        The numbers of `images`, `likely_wrong_labels`, `duplicates`, `outliers`, `spoiled`,
        `minority`, `rare_kinds` and `often_wrong_kinds`, with None for a check that did not run;
        the `shortcuts`; the out-of-fold `accuracy`, also in the data's own `groups`; the number of
        images `trained_on`, or None if it is not recorded; and `skipped`.
    """
    manifest.claim(out := Path(out).expanduser(), _FILES, overwrite, "an audit")
    if (
        isinstance(data, str | Path)
        and Path(data).expanduser().resolve() == (out / TABLE).resolve()
    ):
        raise FileExistsError(f"{data} is an input, and would be replaced. Write elsewhere.")
    opened, progress = _open(model), Progress(verbose)
    if opened.task is not tasks.CLASSIFICATION:
        raise UserError("The audit needs a model that gives each image one label.")
    _check_apart(out, source := opened.open(data, decisions))
    progress.say("Reading the pictures.")
    if isinstance(opened, Classifier):  # a protocol would renumber the images, and leave some out
        spec, recipe = opened.spec, opened.recipe
        dataset, names = opened.load_labelled(source, skip_bad, use_protocol=False)
    else:
        spec = recipe = store.resolve(opened, source).replace(protocol=None)
        dataset, names = source.load(recipe, recipe.class_names, skip_bad), recipe.class_names
    if sum(map(len, dataset.splits().values())) < _FEWEST:
        raise UserError(f"An audit needs {_FEWEST} or more pictures.")
    classifier = opened if isinstance(opened, Classifier) else None
    report, cache = _report(classifier, recipe, dataset, names, progress)
    published = recipe.dataset if recipe and not source.is_own else None
    about = page.About(
        title=published or (source.path.resolve().name if source.path else "the given images"),
        source=source,
        spec=spec,
        paths=_paths(report.examples.data, source, out),
        terms=None if source.is_own else dataset.terms,
        skipped=dataset.skipped,
        patches=cache.weighted_patches if cache else None,
    )
    progress.say("Writing the page.")
    with manifest.publish(out, manifest.claim(out, _FILES, overwrite, "an audit")) as draft:
        (draft / TABLE).write_bytes(table.render(report, about.paths))
        page.write(report, about, draft, progress)
    return report.summary() | {"skipped": list(dataset.skipped)}


def _open(model: Model) -> Classifier | Recipe:
    if isinstance(model, Recipe):
        return model
    if isinstance(model, str | Path) and not (is_keras_file(model) or is_export(model)):
        is_file = Path(model).expanduser().is_file()
        if is_file or not store.info(model).metrics:
            return store.find_recipe(model)
    return Classifier.load(model)


def _report(
    classifier: Classifier | None,
    recipe: Recipe | None,
    dataset: Dataset,
    names: Sequence[str],
    progress: Progress,
) -> tuple[Report, "FeatureCache | None"]:
    """A pretrained backbone's features need no training. Any other network only finds the kinds."""
    splits = dataset.splits()
    data = arrays.joined(*(_with_files(name, split) for name, split in splits.items()))
    cache, engine = None, None
    seen: np.ndarray | None = np.zeros(0, "uint64")
    if classifier:
        engine, seen = classifier.for_data(progress), classifier.trained_on()
    if recipe and recipe.caches_features:  # as it came, since fine-tuning has taught it the labels
        is_frozen = classifier and recipe.freeze_backbone
        cache = engine.cache.features if engine and is_frozen else _cache(recipe, progress)
    elif recipe and not classifier:
        from keras_gmpcaps import training  # imports Keras, so only on demand

        result = training.fit(recipe, dataset, verbose=progress.verbose)
        engine, seen = result.classifier.engine, result.trained_on.content_hashes()
    examples = cache.examples(data) if cache else Examples(data, pixels.descriptors(data.images))
    opinions = Opinions(trained=None if seen is None else np.isin(data.content_hashes(), seen))
    if engine:
        prototypes, probabilities = _ask(engine, data, progress)
        opinions = Opinions(prototypes, opinions.trained, None if cache else probabilities)
    parts = np.repeat(list(splits), [len(split) for split in splits.values()])
    size = functools.partial(_size, data.files)
    return examine(examples, names, parts, opinions, size, progress), cache


def _cache(recipe: Recipe, progress: Progress) -> "FeatureCache":
    from keras_gmpcaps.models import Network
    from keras_gmpcaps.models.feature_cache import FeatureCache

    return FeatureCache(Network.initial(recipe.replace(num_prototypes=1)).model, progress)


def _ask(engine: tasks.Engine, data: Split, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """Return the longest prototype of each image's label, and all probabilities."""
    prototypes, probabilities = [], []
    for start in progress.track(range(0, len(data), _BLOCK), "The model's answers"):
        outputs, labels = engine.outputs(data.images[start:][:_BLOCK]), data.labels[start:][:_BLOCK]
        lengths = by_group(outputs.lengths, engine.counts)[np.arange(len(labels)), labels]
        prototypes.append(lengths.argmax(axis=1))
        probabilities.append(outputs.probabilities)
    return np.concatenate(prototypes), np.concatenate(probabilities)


def _with_files(name: str, split: Split) -> Split:
    """An image without a file is called `train/17`."""
    if split.files is not None:
        return split
    places = np.array([f"{name}/{index}" for index in range(len(split))], object)
    return dataclasses.replace(split, files=places)


def _size(files: Any, index: int) -> int:
    with contextlib.suppress(UserError), decoding.open_image(files[index]) as image:
        return image.width * image.height
    return 0


def _paths(data: Split, source: Source, out: Path) -> list[str]:
    """Return the way from `out` to each picture, or its name if it has no file."""
    assert data.files is not None
    if source.root is None:
        return list(map(str, data.files))
    start = out.resolve()
    root = source.root.absolute()
    ways = (source.root.resolve() / os.path.relpath(x, root) for x in data.files)
    return [
        Path(os.path.relpath(x, start) if x.drive == start.drive else x).as_posix() for x in ways
    ]


def _check_apart(out: Path, source: Source) -> None:
    """Both where `out` leads and the way there count, since a class's folder may be a link."""
    way = Path(os.path.normpath(out.absolute())).parents
    if source.path and any(x.resolve().is_relative_to(source.path.resolve()) for x in (out, *way)):
        raise UserError(f"{out} is inside the data, {source.path}. Choose an --out elsewhere.")
