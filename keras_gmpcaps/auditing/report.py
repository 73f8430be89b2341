"""Runs every finder over labelled pictures."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_gmpcaps.auditing import copies, kinds, labels, outliers, quality, shortcuts
from keras_gmpcaps.auditing.examples import Examples, Finding
from keras_gmpcaps.auditing.folds import Folds, Probe, groups_of
from keras_gmpcaps.prototypes import subclasses
from keras_gmpcaps.tasks.classification import by_group
from keras_gmpcaps.utils.progress import Progress

_NEEDS_BACKBONE = "This needs a pretrained backbone. For photographs, audit with photos_gmp."


@dataclasses.dataclass(frozen=True, eq=False)
class Opinions:
    """What a trained model adds, for each picture.

    Attributes:
        prototypes: The longest one of its label.
        trained: Whether the model learned from it. None if that is not recorded.
        probabilities: The model's. They judge only the pictures that it never learned from.
    """

    prototypes: np.ndarray | None = None
    trained: np.ndarray | None = None
    probabilities: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """All that an audit found. Each array has a value for each picture.

    Attributes:
        splits: "train", "validation" or "test".
        findings: By name. What has been reviewed is not flagged again.
        faults: Of a spoiled picture, or "".
    """

    examples: Examples
    names: Sequence[str]
    splits: np.ndarray
    trained: np.ndarray | None
    folds: Folds
    probe: Probe
    findings: dict[str, Finding]
    minorities: list[shortcuts.Minority]
    groups: list[copies.Group]
    faults: np.ndarray
    looks: np.ndarray
    prototypes: np.ndarray
    typicality: np.ndarray
    kinds: list[kinds.Kind]

    @property
    def predicted(self) -> np.ndarray:
        return self.probe.probabilities.argmax(axis=1)

    def summary(self) -> dict[str, Any]:
        """Return the figures of `audit`. That of a check which did not run is None."""
        counts = {
            key: None if x.skipped else int(x.flags.sum()) for key, x in self.findings.items()
        }
        wrong, groups = self.predicted != self.examples.labels, self.examples.data.groups
        return {
            "images": len(wrong),
            "accuracy": float(1 - wrong.mean()),
            "shortcuts": [
                {"label": self.names[x.label], "taken_for": self.names[x.taken_for]}
                | {"images": len(x.members), "accuracy": x.accuracy}
                for x in self.minorities
            ],
            "minority": counts["shortcuts"],
            "likely_wrong_labels": counts["labels"],
            "duplicates": counts["copies"],
            "outliers": counts["outliers"],
            "spoiled": counts["quality"],
            "rare_kinds": sum(x.is_rare for x in self.kinds),
            "often_wrong_kinds": sum(x.is_often_wrong for x in self.kinds),
            "groups": [] if groups is None else by_group(groups, wrong),
            "trained_on": None if self.trained is None else int(self.trained.sum()),
        }


def examine(
    examples: Examples,
    names: Sequence[str],
    splits: np.ndarray,
    opinions: Opinions,
    size: Callable[[int], int],
    progress: Progress,
) -> Report:
    """Return the report. `size` gives the pixels of a picture's file, to tell an original by."""
    given, count, is_open = examples.labels, len(splits), ~examples.reviewed
    progress.say("Looking for spoiled pictures, and for copies.")
    spoiled, faults = quality.find(examples, progress)
    copied = copies.link(examples, faults == quality.EMPTY, progress)
    folds = Folds(examples, groups_of(examples.data, copied))
    progress.say("Looking for shortcuts, and judging the labels.")
    looks = shortcuts.looks(examples)
    nothing = list[shortcuts.Minority](), np.zeros(count, bool)
    minorities, is_minority = shortcuts.find(folds, looks) if examples.is_pretrained else nothing
    probe = _with_model(labels.judge(folds, shortcuts.weights(given, is_minority)), opinions)
    strays = outliers.find(examples)
    # Each picture is put to the reviewer once, for the cause that explains its other symptoms.
    is_stray = strays.flags & ~spoiled.flags & ~is_minority
    wrong = labels.find(given, probe.probabilities)
    is_right = probe.probabilities.argmax(axis=1) == given
    is_wrong = wrong.flags & ~is_minority & ~is_stray & ~spoiled.flags

    def worth(n: int) -> tuple:
        return is_right[n], splits[n] != "train", not spoiled.flags[n], size(n), -n

    copy_finding, groups = copies.find(_unsettled(copied, is_open), given, splits, worth)
    shortcut = Finding(is_minority & is_open, wrong.scores)
    if not examples.is_pretrained:
        shortcut = Finding.not_run(count, _NEEDS_BACKBONE)
    findings = {
        "shortcuts": shortcut,
        "copies": copy_finding,
        "labels": wrong._replace(flags=is_wrong & is_open),
        "outliers": strays._replace(flags=is_stray & is_open),
        "quality": spoiled._replace(flags=spoiled.flags & is_open),
    }
    progress.say("Finding each class's kinds.")
    is_sound = ~(wrong.flags | is_stray | spoiled.flags) | is_minority | ~is_open
    prototypes = (
        _prototypes(examples, is_sound) if opinions.prototypes is None else opinions.prototypes
    )
    typicality = kinds.typicality(examples.points, given, prototypes)
    described = kinds.describe(
        given, prototypes, typicality, is_sound & ~is_right, examples.data.kinds
    )
    return Report(
        *(examples, names, splits, opinions.trained, folds, probe, findings, minorities, groups),
        *(faults, looks, prototypes, typicality, described),
    )


def _with_model(probe: Probe, opinions: Opinions) -> Probe:
    if opinions.probabilities is None or opinions.trained is None:
        return probe
    missing = opinions.probabilities.shape[1] - probe.probabilities.shape[1]
    own = np.pad(probe.probabilities, ((0, 0), (0, missing)))
    return probe._replace(
        probabilities=np.where(opinions.trained[:, None], own, opinions.probabilities)
    )


def _unsettled(copied: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """Break up the groups whose pictures have all been reviewed."""
    is_settled = np.bincount(copied, is_open)[copied] == 0
    return np.where(is_settled, copied.max() + 1 + np.arange(len(copied)), copied)


def _prototypes(examples: Examples, is_sound: np.ndarray) -> np.ndarray:
    wanted, given = [None] * examples.num_classes, examples.labels
    counts, found = subclasses.find(examples.features, given, wanted, is_sound, examples.data.kinds)
    return found - (counts.cumsum() - counts)[given]
