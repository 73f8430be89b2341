"""Identification from a few scans a class: of signers, of characters, and among unknown signers."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy import inputs, methods
from benchmarks.accuracy.results import Job, Metrics, Results, cell, markdown
from keras_gmpcaps import Classifier, training
from keras_gmpcaps.datasets import Dataset, Split, protocols
from keras_gmpcaps.datasets.arrays import joined
from keras_gmpcaps.prototypes.surveys import by_group
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.enrolment import add_classes

OPEN_SET_METRICS = {
    "accuracy": "known signers, right",
    "known_refused": "known signers refused",
    "refused": "strangers refused",
    "foreign_refused": "the other set's scans refused",
    "auc_resemblance": "area under the ROC curve: resemblance",
    "auc_probability": "area under the ROC curve: probability",
    "auc_length": "area under the ROC curve: the class's summed lengths",
    "enrolled": "enrolled signers, right",
    "earlier": "earlier signers, right after enrolment",
    "known_refused_after": "all signers refused after enrolment",
    "enrolled_refused": "enrolled signers refused",
    "refused_after": "remaining strangers refused after enrolment",
}
KNOWN, ENROLLED = 40, 10  # signers; the others stay unknown

_SCANS = 5  # to enrol a signer from


def signer_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    recipe = inputs.recipe("signers")
    load = functools.partial(inputs.load, recipe, inputs.inside(folder, "cedar"))
    return _beside_hog("cedar", "25-75", recipe.replace(seed=seed), load)


def omniglot_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    recipe = inputs.recipe("omniglot")
    load = functools.partial(inputs.load_omniglot, recipe, folder)
    return _beside_hog("omniglot", "50-50", recipe.replace(seed=seed), load)


def _beside_hog(
    name: str, protocol: protocols.Protocol, recipe: Recipe, load: Callable[[], Dataset]
) -> Iterator[Job]:
    def measure(method: str, recipe: Recipe) -> Metrics:
        data = protocols.divide(load(), protocol, recipe.seed)
        if method == "hog_svm":
            return methods.hog_svm(data)
        names = inputs.numbered(data.train.labels.max() + 1)
        return methods.network(recipe.replace(class_names=names), data)

    for method in "gmp", "hog_svm":
        yield Job(name, method, recipe, functools.partial(measure, method), protocol)


def open_set_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    """Yield a run on CEDAR and, if `folder` has them, one on the Hindi scans."""
    names = ["cedar", "hindi"] if folder and (folder / "hindi").is_dir() else ["cedar"]
    paths = {name: inputs.inside(folder, name) for name in names}
    for name in names:
        measure = functools.partial(_measure_open_set, paths, name)
        yield Job(name, "gmp", inputs.recipe("strangers", seed), measure, "25-75")


def open_set_summary(results: Results) -> str:
    runs = collections.Counter(row["dataset"] for row in results.rows)
    lines = (
        [text, *(cell("accuracy", results.values(metric, dataset=name)) for name in runs)]
        for metric, text in OPEN_SET_METRICS.items()
    )
    return markdown([["percent", *(f"{name}, {n} splits" for name, n in runs.items())], *lines])


def _genuine(name: str, path: Path | None, recipe: Recipe) -> Split:
    """Return a set's genuine scans. The Hindi ones come among forgeries, as a verifier's do."""
    if name == "cedar":
        return joined(*inputs.load(recipe.replace(seed=0), path).splits().values())
    verifier = inputs.recipe("forgeries").replace(input_shape=recipe.input_shape)
    scans = inputs.load_writers(verifier, path)
    assert scans.forged is not None
    return dataclasses.replace(scans.take(~scans.forged), forged=None)


def _measure_open_set(paths: dict[str, Path | None], name: str, recipe: Recipe) -> Metrics:
    """The seed also draws which signers are known, which are enrolled, and which stay unknown."""
    scans = _genuine(name, paths[name], recipe)
    labels = np.random.default_rng(recipe.seed).permutation(scans.labels.max() + 1)[scans.labels]
    scans = dataclasses.replace(scans, labels=labels)
    data = protocols.divide(Dataset(scans.take(labels < KNOWN)), "25-75", recipe.seed)
    of_known = recipe.replace(class_names=inputs.numbered(KNOWN))
    classifier = training.fit(of_known, Dataset(data.train)).classifier
    known, unknown = data.test, scans.take(labels >= KNOWN)
    before = _refusal(classifier, joined(known, unknown))
    for other in paths.keys() - {name}:
        outputs = classifier.engine.outputs(_genuine(other, paths[other], recipe).images)
        before["foreign_refused"] = methods.refuses(classifier.memory, outputs).mean()
    return before | _enrolment(classifier, known, unknown, recipe.seed)


def _refusal(classifier: Classifier, scans: Split) -> Metrics:
    outputs, is_known = classifier.engine.outputs(scans.images), scans.labels < KNOWN
    right, refused = outputs.class_id == scans.labels, methods.refuses(classifier.memory, outputs)
    scores = {  # on which a threshold could be set
        "auc_resemblance": classifier.statistics().similarities(outputs.features),
        "auc_probability": outputs.probabilities,
        "auc_length": by_group(outputs.lengths, classifier.counts).sum(axis=2),
    }
    predicted = np.arange(len(scans)), outputs.class_id
    return {
        "accuracy": right[is_known].mean(),
        "known_refused": refused[is_known].mean(),
        "refused": refused[~is_known].mean(),
        **{name: roc_auc_score(is_known, score[predicted]) for name, score in scores.items()},
    }


def _enrolment(classifier: Classifier, known: Split, unknown: Split, seed: int) -> Metrics:
    joins = unknown.labels < KNOWN + ENROLLED
    tested, examples = unknown.take(joins).hold_out(_SCANS * ENROLLED / int(joins.sum()), seed)
    larger, memory = add_classes(classifier, inputs.numbered(KNOWN + ENROLLED)[KNOWN:], examples)
    scans = joined(known, tested, unknown.take(~joins))
    outputs = Classifier(larger.model).engine.outputs(scans.images)
    right, refused = outputs.class_id == scans.labels, methods.refuses(memory, outputs)
    earlier, remaining = scans.labels < KNOWN, scans.labels >= KNOWN + ENROLLED
    return {
        "enrolled": right[~earlier & ~remaining].mean(),
        "earlier": right[earlier].mean(),
        "known_refused_after": refused[~remaining].mean(),
        "enrolled_refused": refused[~earlier & ~remaining].mean(),
        "refused_after": refused[remaining].mean(),
    }
