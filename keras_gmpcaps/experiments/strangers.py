"""Does `signatures_gmp` refuse signers that it never saw, and enrol them from a few scans?"""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import Dataset, Split, protocols
from keras_gmpcaps.datasets.arrays import joined
from keras_gmpcaps.experiments import own_scans
from keras_gmpcaps.experiments.results import Figures, Job, Results, cell, markdown
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.inference.answers import Answers
from keras_gmpcaps.prototypes.surveys import by_group
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import enrolment

_TITLES = {
    "accuracy": "known signers, right",
    "kept": "known signers, kept and right",
    "refused": "strangers refused",
    "auc_resemblance": "area under the ROC curve: resemblance",
    "auc_probability": "area under the ROC curve: probability",
    "auc_length": "area under the ROC curve: the class's summed lengths",
    "enrolled": "enrolled signers, right",
    "earlier": "earlier signers, right after enrolment",
    "kept_after": "all signers, kept and right after enrolment",
    "refused_after": "remaining strangers refused after enrolment",
}
FIGURES = tuple(_TITLES)

_KNOWN, _ENROLLED, _SCANS = 40, 10, 5  # signers; and scans to enrol each from
_PROTOCOL: protocols.Protocol = "25-75"


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    load = functools.cache(lambda: joined(*own_scans.cedar(folder).splits().values()))
    for seed in seeds:
        recipe = zoo.find_recipe(own_scans.RECIPE).replace(seed=seed)
        yield Job("cedar", "gmp", recipe, lambda recipe: _measure(recipe, load()), _PROTOCOL)


def summary(results: Results) -> str:
    lines = ([text, cell("accuracy", results.values(key))] for key, text in _TITLES.items())
    return markdown([["", f"percent, {len(results.rows)} splits"], *lines])


def _measure(recipe: Recipe, scans: Split) -> Figures:
    """The seed also draws which signers are known, enrolled, and strangers to the end."""
    labels = np.random.default_rng(recipe.seed).permutation(scans.labels.max() + 1)[scans.labels]
    scans = dataclasses.replace(scans, labels=labels)
    data = protocols.divide(Dataset(scans.take(labels < _KNOWN)), _PROTOCOL, recipe.seed)
    classifier = own_scans.fit(recipe, Dataset(data.train)).classifier
    known, strangers = data.test, scans.take(labels >= _KNOWN)
    before = _refusal(classifier, known, strangers)
    return before | _enrolment(classifier, known, strangers, recipe.seed)


def _refusal(classifier: Classifier, known: Split, strangers: Split) -> Figures:
    from sklearn.metrics import roc_auc_score

    everyone = joined(known, strangers)
    answers, is_known = classifier.answers(everyone.images), everyone.labels < _KNOWN
    right, refused = answers.class_id == everyone.labels, classifier.refuses(answers)
    scores = _scores(classifier, answers)
    return {
        "accuracy": right[is_known].mean(),
        "kept": (right & ~refused)[is_known].mean(),
        "refused": refused[~is_known].mean(),
        **{f"auc_{name}": roc_auc_score(is_known, score) for name, score in scores.items()},
    }


def _scores(classifier: Classifier, answers: Answers) -> dict[str, np.ndarray]:
    """What a threshold could be set on, for the class that each image was given."""
    by_class = {
        "resemblance": classifier.remembered().resemblance(answers.features),
        "probability": answers.probabilities,
        "length": by_group(answers.lengths, classifier.counts).sum(axis=2),
    }
    return {name: x[np.arange(len(x)), answers.class_id] for name, x in by_class.items()}


def _enrolment(classifier: Classifier, known: Split, strangers: Split, seed: int) -> Figures:
    joins = strangers.labels < _KNOWN + _ENROLLED
    unseen, shown = strangers.take(joins).hold_out(_SCANS * _ENROLLED / int(joins.sum()), seed)
    names = [str(label) for label in range(_KNOWN, _KNOWN + _ENROLLED)]
    larger = enrolment.add_classes(classifier, names, shown)
    everyone = joined(known, unseen, strangers.take(~joins))
    answers, labels = larger.answers(everyone.images), everyone.labels
    right, refused = answers.class_id == labels, larger.refuses(answers)
    earlier, remaining = labels < _KNOWN, labels >= _KNOWN + _ENROLLED
    return {
        "enrolled": right[~earlier & ~remaining].mean(),
        "earlier": right[earlier].mean(),
        "kept_after": (right & ~refused)[~remaining].mean(),
        "refused_after": refused[remaining].mean(),
    }
