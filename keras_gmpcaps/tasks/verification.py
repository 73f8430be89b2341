"""Signature verification: is a scan by the writer of these references, or a forgery?

A verifier has no classes. Its model describes a scan, and two descriptions have a distance.
"""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, Self, TypedDict

import numpy as np

from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.augmentation import augment, warp
from keras_gmpcaps.datasets.readers.layouts import open_forgeries
from keras_gmpcaps.tasks.base import Score, Table, Task, check_finite, percents
from keras_gmpcaps.tasks.batches import Batches
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.text import visible

if TYPE_CHECKING:
    from keras_gmpcaps.recipes import Recipe
    from keras_gmpcaps.store import Metrics

NO_CLASSES = (
    "This model is a verifier, and has no classes. `gmpcaps verify`, or `Classifier.verify`, "
    "compares a scan with references."
)
EACH = 3  # genuine scans of a writer in a batch, and as many forgeries
REFERENCES = 5  # with which the threshold is set
MOST_REFERENCES = 100  # each is compared with all others
_CANDIDATES, _OTHERS = 15, 12  # for each writer: scans that serve as references, and of others
_STRETCH, _SLANT = 0.12, 0.2  # the most by which all of a writer's scans are changed alike
_STEADIEST = 2.5  # times: the most that references count as more or less varied than is usual
# The log of the references' distances over the usual one: from the first figure on, the model's own
# calibration counts less and less, and from the second on not at all. That takes `_SEVERAL`.
_UNUSUAL, _FOREIGN, _SEVERAL = 0.45, 0.75, 4
_COPY = 0.22  # of the usual distance: no hand repeats itself so closely
_DAMAGED_COPY = 0.35  # the same, of a scan that is that much nearer to one reference than to all
_UNLIKE, _LOOSEST = 1.7, 1.6  # in usual distances; see `screen_references`
_FAVOUR = 4.0  # a mean of distances to the power of minus this favours the nearest references
_CURVE = np.array([0.2, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50]) / 100  # forgeries accepted
_RATES = {
    "false_accept": "forgeries accepted",
    "false_reject": "genuine rejected",
    "others_accepted": "others' accepted",
    "equal_error_rate": "equal error rate",
}


class Matcher(Protocol):
    """A verifier's engine. `usual` is the distance between two genuine scans of one writer."""

    @property
    def threshold(self) -> float: ...
    @property
    def usual(self) -> float: ...
    def features(self, images: np.ndarray) -> np.ndarray: ...
    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray: ...
    def set_calibration(self, **weights: float) -> None: ...


class Verdict(TypedDict, total=False):
    """The answer for one scan: its `file`, and either the decision or `error`.

    Attributes:
        file: None for a PIL image or an array; `letter.pdf#2` for a page.
        score: Higher is more likely genuine. Zero is as near as genuine scans usually are.
        threshold: The least score that is accepted.
        accepted: The decision.
        error: Why the scan could not be read, or is not one signature.
        copy_of: The reference that it is a copy of, if any. A copy is never accepted.
    """

    file: str | None
    score: float
    threshold: float
    accepted: bool
    error: str
    copy_of: str


def is_copy(distances: Any, usual: float) -> Any:
    """Whether two scans are of one signing, be it saved anew, resized or photocopied."""
    return distances < _COPY * usual


def copies_a_reference(to_references: Any, usual: float, xp: Any = np) -> Any:
    """Whether each scan `(b,n)` is a copy, also one that a form's line has damaged."""
    nearest = xp.min(to_references, axis=-1)
    stands_out = nearest < _DAMAGED_COPY * xp.minimum(xp.mean(to_references, axis=-1), usual)
    return is_copy(nearest, usual) | stands_out


def screen_references(among: Any, usual: float, xp: Any = np) -> tuple[Any, Any, Any]:
    """Decide, from the distances among references `(n,n)`, which of them count.

    A reference is odd unless it is like most of them. What is alike follows the tightest half of
    them in part, since some hands vary more. An export passes tensors, and `keras.ops` as `xp`.

    Returns:
        A weight of 1 or 0 for each, which is 0 for odd ones and for all but the first of copies;
        whether each is odd; and whether most are not. If most are, odd ones keep their weight.
    """
    place = xp.cumsum(xp.ones_like(among[0]))
    repeats = is_copy(among, usual) & (xp.expand_dims(place, 1) < place)
    distinct = xp.min(xp.where(repeats, 0.0, 1.0), axis=0)
    half, among = xp.sum(distinct) / 2, among / usual
    nearer = xp.expand_dims(among, 1) <= xp.expand_dims(among, 2)
    reaches = xp.sum(xp.where(nearer, distinct, 0.0), axis=2) >= xp.maximum(half, 2.0)
    tightest = xp.minimum(xp.min(xp.where(reaches, among, _LOOSEST)), _LOOSEST)
    odd = xp.sum(xp.where(among < _UNLIKE * xp.sqrt(tightest), distinct, 0.0), axis=1) <= half
    agree = xp.sum(xp.where(odd, 0.0, distinct)) > half
    return xp.where(odd & agree, 0.0, distinct), odd, agree


def scores(to_references: Any, among: Any, usual: float, xp: Any = np) -> Any:
    """Score scans by their distances to the references `(b,n)`, and those among these `(n,n)`.

    A writer whose references vary more than is `usual` is allowed more, and the more so the more
    references there are to tell. Where several are far from usual, as in a script that the model
    never saw, they alone set the scale.
    """
    weights = screen_references(among, usual, xp)[0]
    count = xp.sum(weights)
    own = xp.sum(xp.sum(among * weights, axis=1) * weights) / xp.maximum(count * (count - 1), 1.0)
    spread = xp.log(xp.clip(own / usual, _COPY, _STEADIEST))
    allowance = (count - 1) / (count + 1.5) * xp.maximum(spread, -math.log(_STEADIEST))
    doubt = xp.clip((xp.abs(spread) - _UNUSUAL) / (_FOREIGN - _UNUSUAL), 0.0, 1.0)
    allowance = allowance + xp.where(count >= _SEVERAL, doubt, 0.0) * (spread - allowance)
    nearness = xp.sum(xp.power(to_references / usual + 0.01, -_FAVOUR) * weights, axis=1) / count
    return allowance + xp.log(nearness) / _FAVOUR


class References:
    """One writer's genuine scans, against which others are verified. It warns of odd ones."""

    def __init__(
        self, matcher: Matcher, scans: Sequence[tuple[str, np.ndarray]], threshold: float
    ) -> None:
        if not 1 <= len(scans) <= MOST_REFERENCES:
            raise UserError(f"Give from 1 to {MOST_REFERENCES} references, all of one person.")
        self._matcher, self._threshold = matcher, threshold
        self._names, images = zip(*scans, strict=True)
        self._features = matcher.features(np.array(images))
        self._among = matcher.distances(self._features, self._features)
        _, odd, agree = screen_references(self._among, matcher.usual)
        names = visible(", ".join(itertools.compress(self._names, odd)))
        if not agree:
            raise UserError(
                f"The references are too unlike each other to be one person's: {names}. Remove "
                "those of other people, or add more of this one."
            )
        if names:
            warnings.warn(f"Unlike the other references, and not used: {names}", stacklevel=4)

    def verify(self, scans: np.ndarray) -> list[Verdict]:
        distances = self._matcher.distances(self._matcher.features(scans), self._features)
        usual, threshold, rows = self._matcher.usual, self._threshold, []
        for score, own in zip(scores(distances, self._among, usual), distances, strict=True):
            row = Verdict(
                score=float(score), threshold=threshold, accepted=float(score) >= threshold
            )
            if copies_a_reference(own, usual):
                row.update({"accepted": False, "copy_of": self._names[own.argmin()]})
            rows.append(row)
        return rows


class WriterBatches(Batches):
    """Genuine and forged scans of a few writers, in the order that `ForgeryLoss` takes.

    All of a writer's scans are mirrored, stretched and slanted alike, which makes a new writer.
    """

    def __init__(self, recipe: "Recipe", train: Split, *_: Any) -> None:
        super().__init__(recipe, dataclasses.replace(train, weights=None))
        self._writers = [(genuine, forged) for _, genuine, forged in _writers(train)]
        if len(self._writers) < 2:
            raise UserError(
                "A verifier learns from two writers or more, each with two genuine scans or more, "
                "beside the writers that are held out."
            )
        self._count = min(max(recipe.batch_size // (2 * EACH), 2), len(self._writers))
        self.batch_size = self._count * 2 * EACH

    def draw(self, index: int, views: int = 1) -> tuple[np.ndarray, np.ndarray]:
        rng, groups = self.rng(1 + index), []
        chosen = [self._writers[n] for n in rng.permutation(len(self._writers))[: self._count]]
        for place, (genuine, forged) in enumerate(chosen):
            for scans in genuine, forged if len(forged) else chosen[place - 1][0]:
                groups.append(np.resize(rng.permutation(scans), EACH))
        indices = np.concatenate(groups)
        images = augment(self.train.images[indices], self.recipe.augmentation, rng)
        limits = [[_STRETCH, _SLANT / 2], [_SLANT, _STRETCH]]
        changes = np.eye(2) + rng.uniform(-1, 1, (self._count, 2, 2)) * limits
        changes *= rng.choice([-1, 1], (self._count, 2, 1))
        still = np.zeros((len(images), 2, 1))
        return warp(images, changes.repeat(2 * EACH, axis=0), still), indices


def _writers(split: Split) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Index, for each writer with two genuine scans: others' scans, these, and forgeries."""
    forged = np.zeros(len(split), bool) if split.forged is None else split.forged
    masks = (split.labels == label for label in np.unique(split.labels))
    return [
        (np.flatnonzero(~own & ~forged), genuine, np.flatnonzero(own & forged))
        for own in masks
        if len(genuine := np.flatnonzero(own & ~forged)) > 1
    ]


class Writer(NamedTuple):
    """Distances from scans (rows) to a writer's candidate references: the first of `genuine`."""

    genuine: np.ndarray
    forged: np.ndarray
    others: np.ndarray


def compare(matcher: Matcher, split: Split) -> list[Writer]:
    """Return the distances of each writer of `split` who has two genuine scans or more."""
    features, rng, writers = matcher.features(split.images), np.random.default_rng(0), []
    for others, genuine, forged in _writers(split):
        genuine = rng.permutation(genuine)
        rows = np.concatenate([genuine, forged, rng.permutation(others)[:_OTHERS]])
        found = matcher.distances(features[rows], features[genuine[:_CANDIDATES]])
        writers.append(Writer(*np.split(found, np.cumsum([len(genuine), len(forged)]))))
    if not writers:
        raise UserError("To measure a verifier, a writer needs two genuine scans or more.")
    return writers


class Trials(NamedTuple):
    """The scores of genuine scans, of skilled forgeries, and of other people's genuine scans."""

    genuine: np.ndarray
    forged: np.ndarray
    others: np.ndarray

    @classmethod
    def of(cls, writers: list[Writer], num_references: int, usual: float) -> Self:
        """A writer's candidates take turns as references, and are not tried against themselves."""
        rounds = []
        for writer in writers:
            count = min(num_references, len(writer.genuine) - 1)
            for start in range(0, writer.genuine.shape[1] - count + 1, count):
                own = np.arange(start, start + count)
                tried = writer._replace(genuine=np.delete(writer.genuine, own, axis=0))
                rounds.append(
                    [scores(x[:, own], writer.genuine[own][:, own], usual) for x in tried]
                )
        return cls(*map(np.concatenate, zip(*rounds, strict=True)))

    @property
    def impostors(self) -> np.ndarray:
        return self.forged if len(self.forged) else self.others

    def errors(self, threshold: float) -> dict[str, float | None]:
        """Return the error rates. A score at the threshold is accepted. A rate of none is None."""
        wrong = {
            "false_reject": self.genuine < threshold,
            "false_accept": self.forged >= threshold,
            "others_accepted": self.others >= threshold,
        }
        return {name: float(x.mean()) if len(x) else None for name, x in wrong.items()}

    def score(self, threshold: float) -> Score:
        """Return the share of right decisions. Its `images` counts the decisions."""
        return Score.of(np.concatenate([self.genuine < threshold, self.impostors >= threshold]))

    def trade_off(self) -> dict[str, Any]:
        """Return the equal error rate on skilled forgeries, and points of the DET curve."""
        if not len(self.forged):
            return {"equal_error_rate": None, "equal_error_threshold": None, "curve": []}
        rate, best = equal_error(self.genuine, self.forged)
        thresholds = np.quantile(self.forged, 1 - _CURVE).round(4).tolist()
        curve = [{"threshold": x, **self.errors(x)} for x in thresholds]
        return {"equal_error_rate": rate, "equal_error_threshold": best, "curve": curve}


def equal_error(genuine: np.ndarray, impostors: np.ndarray) -> tuple[float, float]:
    """Return the rate at which as many are falsely accepted as rejected, and its threshold."""
    values = np.unique(np.concatenate([genuine, impostors]))
    thresholds = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2])
    rejected = np.searchsorted(np.sort(genuine), thresholds) / len(genuine)
    accepted = 1 - np.searchsorted(np.sort(impostors), thresholds) / len(impostors)
    best = np.abs(rejected - accepted).argmin()
    return float(rejected[best] + accepted[best]) / 2, float(thresholds[best])


def calibrate(matcher: Matcher, split: Split) -> Trials:
    """Put the threshold where as many forgeries of `split` pass as genuine scans fail."""
    writers = compare(matcher, split)
    check_finite(writers[0].genuine)
    means = [x.genuine.sum() / (x.genuine.size - x.genuine.shape[1]) for x in writers]
    matcher.set_calibration(usual=max(float(np.median(means)), 1e-3))
    trials = Trials.of(writers, REFERENCES, matcher.usual)
    matcher.set_calibration(threshold=equal_error(trials.genuine, trials.impostors)[1])
    return trials


def _rate_table(figures: Mapping[str, Any], who: str) -> Table:
    rows = [["references", *_RATES.values(), "at --threshold"]]
    for rates in figures["rates"]:
        best = "-" if (x := rates["equal_error_threshold"]) is None else f"{x:.3f}"
        rows.append([str(rates["references"]), *percents(rates, *_RATES), best])
    title = "{}: {writers:,}. At the model's threshold of {threshold:.3f}:"
    return Table(title.format(who, **figures), rows)


class Verification(Task):
    """Labels are writers, and `Split.forged` marks the forgeries."""

    name = "verification"
    description = "a verifier, which has no classes"
    loss = "keras_gmpcaps.losses:ForgeryLoss"
    unread_keys = (
        *("class_names", "multi_label", "dataset", "protocol", "split"),
        *("balance_classes", "focus", "finish_epochs"),
    )
    openers = (open_forgeries,)
    batches = WriterBatches
    preprocessing = "signature"
    needs_signatures = True
    has_classes = False
    remark = (
        "The threshold is set on the validation writers, where there are any.\n\n"
        "**It ranks scans for a person to check, and proves nothing.** Other writers, pens and "
        "scanners give other rates. To set a threshold of your own, run `gmpcaps evaluate MODEL "
        "--data FOLDER` on genuine and forged scans, and give what it prints to `gmpcaps verify "
        "--threshold`."
    )

    def hold_out(self, dataset: Dataset, fraction: float) -> tuple[Split, Split]:
        """Hold whole writers out, since a verifier meets only new ones. Two stay to learn from."""
        train = dataset.train
        if train.forged is None or not train.forged.any():
            raise UserError(
                "A verifier needs forgeries to learn from. Put them in a folder forged/WRITER, "
                "beside genuine/WRITER. For arrays, give the Split its column `forged`."
            )
        if dataset.validation:
            return train, dataset.validation
        writers = np.random.default_rng(0).permutation(np.unique(train.labels))
        count = max(round(fraction * len(writers)), fraction > 0)
        held = np.isin(train.labels, writers[: max(min(count, len(writers) - 2), 0)])
        return train.take(~held), train.take(held)

    def check_splits(self, recipe: "Recipe", fitted: Split, held_out: Split) -> list[str]:
        if held_out and held_out.forged is not None and held_out.forged.any():
            return []
        return [
            "No writer with forgeries is held out, so the threshold is a guess. Measure it on "
            "other writers with `gmpcaps evaluate`."
        ]

    def validate(self, engine: Matcher, held_out: Split, loss: Callable) -> dict[str, float]:
        return {"val_accuracy": calibrate(engine, held_out).score(engine.threshold).accuracy}

    def calibrate(
        self, recipe: "Recipe", engine: Matcher, validated: Any, fitted: Split, held_out: Split
    ) -> None:
        calibrate(engine, held_out or fitted)

    def measure(self, engine: Matcher, split: Split, names: Sequence[str]) -> tuple[Score, dict]:
        writers, threshold = compare(engine, split), engine.threshold
        trials = {n: Trials.of(writers, n, engine.usual) for n in (1, REFERENCES)}
        rates = [{"references": n} | x.errors(threshold) | x.trade_off() for n, x in trials.items()]
        figures = {"writers": len(writers), "threshold": threshold, "rates": rates}
        return trials[REFERENCES].score(threshold), figures

    def evaluate(self, engine: Matcher, split: Split, names: Sequence[str]) -> dict[str, Any]:
        return {"images": len(split), **self.measure(engine, split, names)[1]}

    def decode(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(NO_CLASSES)

    def columns(self, top_k: int) -> list[str]:
        return list(Verdict.__annotations__)

    def describe_answer(self, row: Mapping[str, Any]) -> list[str]:
        decision = "accepted" if row["accepted"] else "rejected"
        copy = [f"a copy of {row['copy_of']}"] if "copy_of" in row else []
        return [decision, f"score {row['score']:.3f}", f"threshold {row['threshold']:.3f}", *copy]

    def describe_evaluation(self, result: Mapping[str, Any]) -> list[str | Table]:
        return [_rate_table(result, "Writers")]

    def describe_run(self, metrics: "Metrics") -> list[str | Table]:
        splits = (metrics.verification or {}).items()
        return [_rate_table(own, f"{name.title()} writers") for name, own in splits]

    def verifier(self, engine: Matcher, title: str) -> Matcher:
        return engine
