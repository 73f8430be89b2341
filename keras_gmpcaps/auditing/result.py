"""What an audit found: the arrays that the page, the table and the summary are drawn from."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.images import decoding
from keras_gmpcaps.utils.errors import UserError

NONE = -1  # in place of a group's number or a picture's index


class Finding(NamedTuple):
    """What one finder says.

    Attributes:
        flags: Whether each picture needs a look.
        scores: For each picture, higher where the problem is likelier.
        summary: One or two plain sentences: what was found or, if it did not run, why not.
        ran: Whether the check was made. If not, nothing is flagged.
    """

    flags: np.ndarray
    scores: np.ndarray
    summary: str
    ran: bool = True

    @classmethod
    def skipped(cls, count: int, why: str) -> "Finding":
        return cls(np.zeros(count, bool), np.zeros(count, "float32"), why, ran=False)

    def ranked(self) -> np.ndarray:
        """Return the indices of the flagged pictures, the likeliest first."""
        found = np.flatnonzero(self.flags)
        return found[np.argsort(-self.scores[found], kind="stable")]


class Tally(NamedTuple):
    images: int
    errors: int

    @classmethod
    def of(cls, wrong: np.ndarray) -> "Tally":
        return cls(len(wrong), int(wrong.sum()))

    @property
    def error(self) -> float:
        return self.errors / max(self.images, 1)

    @property
    def accuracy(self) -> float:
        return 1 - self.error


class Copies(NamedTuple):
    """Copies of one picture. `members` are indices, and the first is the best one to keep."""

    members: np.ndarray
    labels_differ: bool
    crosses_splits: bool


class Shortcut(NamedTuple):
    """A look that is common in one class and rare in another.

    Attributes:
        label: The class that the look goes with.
        share, share_elsewhere: The look's share of that class, and of the classes that it is
            rare in.
        majority: Indices of that class's pictures with the look, the most typical first.
        minority: Indices of the pictures with the look in the classes that it is rare in.
        minority_tally, others_tally: Out of fold: on the minority, and on their classes' others.
    """

    look: int
    label: int
    share: float
    share_elsewhere: float
    majority: np.ndarray
    minority: np.ndarray
    minority_tally: Tally
    others_tally: Tally


class Kind(NamedTuple):
    """A subclass.

    Attributes:
        number: Within its class.
        members: Indices, the most typical first.
        share: Of its class.
        tally: Out of fold, without the likely wrong labels and the outliers.
        errors: The indices that `tally` counts as errors: the evidence for `is_often_wrong`.
        taken_for: The class that most of those errors go to.
        name: What a label or decisions file calls most of its members, or "".
    """

    label: int
    number: int
    members: np.ndarray
    share: float
    tally: Tally
    errors: np.ndarray
    taken_for: int | None
    is_rare: bool
    is_often_wrong: bool
    name: str = ""


class About(NamedTuple):
    """Where the findings come from.

    Attributes:
        model, data: Their names.
        features: A sentence that says which features the pictures were judged by.
        terms: Those of a published data set.
        skipped: The `file` and the `error` of each bad file that was left out.
    """

    model: str
    data: str
    features: str = ""
    terms: str | None = None
    skipped: Sequence[Mapping[str, str]] = ()


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Audit:
    """Each array has a row for each picture of `data`, which holds all the splits.

    Attributes:
        data: The pictures as the model takes them, with their `labels` and other columns.
        names: Each picture's file, relative to the data, or a place such as `train/17`.
        sha256: Of each picture's file.
        splits: "train", "validation" or "test".
        reviewed: Whether a decisions file has settled the picture. It is then never flagged.
        trained: Whether the given model learned from it. None if that is not recorded.
        probabilities: `(pictures, classes)`, from a classifier that never saw the picture's label.
        findings: By finder, in the order in which to report them: "shortcuts" (which flags the
            minorities), "labels", "copies" (all of a group but the one to keep), "outliers" and
            "quality".
        copies: The groups: those with several labels first, and then those across a split.
        quality: "" or what spoils the picture: "dark", "washed out", "blurred" or "empty".
        kinds: Class by class, the largest first.
        kind: The `number` of each picture's kind.
        typicality: The cosine between its features and the mean of its kind's.
        look: A number, shared by all classes, for its style, background or camera.
        shortcuts: The strongest first.
        groups: The out-of-fold tally of each of a label file's groups, the worst first.
        neighbours: `(pictures, up to 10)`: the indices of the most similar others, nearest first.
        similarities: Their cosines.
        features: `(pictures, up to 128)`, of unit length, for a map.
    """

    about: About
    class_names: Sequence[str]
    data: Split
    names: np.ndarray
    sha256: np.ndarray
    splits: np.ndarray
    reviewed: np.ndarray
    trained: np.ndarray | None
    probabilities: np.ndarray
    findings: Mapping[str, Finding]
    copies: Sequence[Copies]
    quality: np.ndarray
    kinds: Sequence[Kind]
    kind: np.ndarray
    typicality: np.ndarray
    look: np.ndarray
    shortcuts: Sequence[Shortcut]
    groups: Mapping[str, Tally]
    neighbours: np.ndarray
    similarities: np.ndarray
    features: np.ndarray

    def __len__(self) -> int:
        return len(self.data)

    @property
    def labels(self) -> np.ndarray:
        return self.data.labels

    @functools.cached_property
    def predicted(self) -> np.ndarray:
        """The out-of-fold class. Where the label is flagged, it is the suggested one."""
        return self.probabilities.argmax(axis=1)

    @property
    def wrong(self) -> np.ndarray:
        return self.predicted != self.labels

    @property
    def minority(self) -> np.ndarray:
        """Whether each picture's look is common in another class and rare in its own."""
        found = np.zeros(len(self), bool)
        for shortcut in self.shortcuts:
            found[shortcut.minority] = True
        return found

    @functools.cached_property
    def copy_group(self) -> np.ndarray:
        """Each picture's place in `copies`, or `NONE`."""
        places = np.full(len(self), NONE)
        for place, group in enumerate(self.copies):
            places[group.members] = place
        return places

    def original(self, index: int, least_side: int | None = None) -> Image.Image:
        """Return a picture as its file has it, upright; without a file, as the model takes it.

        With `least_side`, a large JPEG is decoded faster, at no less than that size.
        """
        if self.data.files is not None:
            try:
                return decoding.decode(str(self.data.files[index]), 3, None, least_side=least_side)
            except UserError:  # it has gone, or needs the model's white level
                pass
        pixels = self.data.images[index]
        pixels = pixels[..., :3] if pixels.shape[2] in (3, 4) else pixels.mean(axis=2)
        return Image.fromarray(pixels.round().astype("uint8")).convert("RGB")
