"""Results go to standard output, and progress to standard error."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from keras_gmpcaps.cli import tables
from keras_gmpcaps.prototypes import health
from keras_gmpcaps.utils.text import visible
from keras_gmpcaps.zoo import Metrics
from keras_gmpcaps.zoo.metrics import Score

_CONFUSED = 5  # pairs of classes
_SHARES = {
    "calibration_error": "Expected calibration error",
    "labels_missed": "Labels missed, given as many answers as an image has labels",
    "images_with_a_miss": "Images with such a miss",
}


def note(text: str) -> None:
    print(visible(text), file=sys.stderr)


def summary(metrics: Metrics) -> None:
    stages = metrics.stages or []
    for stage in stages if stages[1:] else ():
        held_out = "" if stage.val_accuracy is None else f"; held out {stage.val_accuracy:.2%}"
        size = (
            f"{stage.epochs} epoch{'s' * (stage.epochs != 1)} on {stage.training_images:,} images"
        )
        print(f"Stage {stage.stage}: {stage.network}, {size}{held_out}")
    for split, figures in (metrics.verification or {}).items():
        print(split.capitalize(), *tables.rates(figures), sep="\n")
    if metrics.validation and not metrics.verification:
        finished = stages and stages[-1].val_accuracy is None
        score("Validation", metrics.validation, ", before the last stage" if finished else "")
    if metrics.test and not metrics.verification:
        score("Test", metrics.test)
    usage(metrics.usage or {})
    if metrics.skipped:
        print(f"Bad files skipped: {len(metrics.skipped):,}; metrics.json lists them")


def evaluation(result: Mapping[str, Any]) -> None:
    for bad in result["skipped"]:
        note(f"Warning: Skipped: {bad['error']}")
    count, seen = result["images"], result["trained_on"]
    if "rates" in result:
        print(*tables.rates(result), sep="\n")
    else:
        title = "Test" if result["split"] == "test" else "Overall"
        score(title, Score(result["accuracy"], result["errors"], count))
    if seen:
        print(
            f"The model was trained on {seen:,} of these {count:,} images, so that is not its "
            "accuracy on new ones."
        )
    elif seen is None and result["split"] != "test":
        print("If the model was trained on these images, that is not its accuracy on new ones.")
    if "rates" not in result:
        _classification(result)


def _classification(result: Mapping[str, Any]) -> None:
    for key, name in _SHARES.items():
        if key in result:
            print(f"{name}: {result[key]:.1%}")
    usage(result["usage"])
    if "explained_variance" in result:
        print(f"Pixel variance explained by the winners: {result['explained_variance']:.1%}")
        print(f"Winners kept after a one-pixel shift: {result['shift_stability']:.1%}")
    names = [figures["label"] for figures in result["classes"]]
    print("", *tables.classes(result["classes"]), sep="\n")
    if "confusion" in result:
        print("", *tables.confusion(result["confusion"], names), sep="\n")


def audit(result: Mapping[str, Any]) -> None:
    for bad in result["skipped"]:
        note(f"Warning: Skipped: {bad['error']}")
    seen = "not recorded" if result["trained_on"] is None else f"{result['trained_on']:,}"
    print(f"Images: {result['images']:,} (trained on: {seen})")
    print(f"Kinds that are often wrong: {result['often_wrong_kinds']:,}")
    print(f"Rare kinds: {result['rare_kinds']:,}")
    print(f"Likely wrong labels: {result['likely_wrong_labels']:,}")
    print(f"Duplicates across the split: {result['duplicates']:,}")


def rows(
    answers: Iterable[Mapping[str, Any]], columns: Sequence[str], as_json: bool, as_csv: bool
) -> None:
    """Each as it comes. Then it exits, with 1 if any had an error."""
    sheet, failed = tables.Sheet(columns) if as_csv else None, False
    for answer in answers:
        failed |= "error" in answer
        if sheet:
            sheet.add(answer)
        elif as_json:
            print(json.dumps(answer))
        else:
            row(answer)
    sys.exit(int(failed))


def row(answer: Mapping[str, Any]) -> None:
    if "error" in answer:
        note(f"Error: {answer['error']}")
    elif "accepted" in answer:
        figures = f"score {answer['score']:.3f}", f"threshold {answer['threshold']:.3f}"
        print(
            visible(answer["file"]),
            "accepted" if answer["accepted"] else "rejected",
            *figures,
            sep="\t",
        )
    elif "labels" in answer:
        given = [f"{visible(x)} {answer['scores'][x]:.1%}" for x in answer["labels"]]
        print(visible(answer["file"]), *given or ["(none)"], sep="\t")
    elif answer["label"] is None:
        print(
            visible(answer["file"]),
            "(unknown)",
            visible(f"nearest {answer['nearest']}"),
            *_resemblance(answer),
            sep="\t",
        )
    else:
        figures = f"{answer['probability']:.1%}", f"prototype {answer['prototype']}"
        print(
            visible(answer["file"]),
            visible(answer["label"]),
            *figures,
            *_runners_up(answer),
            *_resemblance(answer),
            sep="\t",
        )


def score(title: str, figures: Score, remark: str = "") -> None:
    counts = f"{figures.errors:,} of {figures.images:,} images wrong"
    print(f"{title} accuracy: {figures.accuracy:.2%} ({counts}{remark})")
    for pair in (figures.confused or [])[:_CONFUSED]:
        print(visible("  Confused {} and {}: ".format(*pair["classes"])) + str(pair["count"]))


def usage(levels: Mapping[str, dict[str, int]]) -> None:
    for name, counts in levels.items():
        print(f"Layer {visible(name)}: {health.describe(counts)}")


def _resemblance(answer: Mapping[str, Any]) -> list[str]:
    return [f"{key} {answer[key]:.3f}" for key in ("resemblance", "threshold") if key in answer]


def _runners_up(answer: Mapping[str, Any]) -> Iterator[str]:
    for key, value in answer.items():
        if key.startswith("label_"):
            yield visible(value)
        elif key.startswith("probability_"):
            yield f"{value:.1%}"
