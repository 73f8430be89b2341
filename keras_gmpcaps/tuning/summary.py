"""A sweep's trials as text, as `trials.csv` and as `accuracy.png`."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.store import manifest
from keras_gmpcaps.tuning import folder, space
from keras_gmpcaps.tuning.folder import PICTURE, TABLE
from keras_gmpcaps.tuning.trials import Ranked
from keras_gmpcaps.utils.text import as_text, visible

_FIGURES = "epochs", "parameters", "seconds", "val_accuracy", "status", "reason"
_FALSE_ALARMS = 0.05  # how often equally good trials may be said to be ahead of the control
# A lead of fewer images is chance, however steady: five heads in a row first fall below that rate.
_FEWEST_IMAGES = 5
_LABELS = {
    "num_prototypes": "prototypes a class",
    "part_prototypes": "prototypes a part",
    "beta": "β",
    "depth": "capsule layers",
    "num_iterations": "routing rounds",
}


def text(ranked: Sequence[Ranked]) -> str:
    """Return the table that the command prints and, after repeats, what they show."""
    seeds = 1 + max(len(trial.repeats) for trial in ranked)
    mean = f"mean of {seeds} seeds" * (seeds > 1)
    lines = [["trial", *ranked[0].values, "epochs", "parameters", "validation", mean]]
    notes = [""]
    for trial in ranked:
        accuracy = f"{trial.val_accuracy:.2%}" if trial.status == "done" else trial.status
        size = f"{trial.parameters:,}" if trial.parameters else ""
        values = (visible(space.to_text(value)) for value in trial.values.values())
        mean = f"{trial.mean:.2%}" if trial.repeats else ""
        lines.append([str(trial.number), *values, str(trial.epochs), size, accuracy, mean])
        failed = (f"A repeat {x.status}: {x.reason}" for x in trial.repeats if x.reason)
        notes.append(visible(next(failed, trial.reason)) or ("" if trial.number else "the control"))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = [
        "  ".join([*filter(None, map(str.rjust, line, widths)), note]).rstrip()
        for line, note in zip(lines, notes, strict=True)
    ]
    return "\n".join([*table, "", conclusion(ranked)] if seeds > 1 else table)


def conclusion(ranked: Sequence[Ranked]) -> str:
    """Say whether the winner is ahead of the control by more than chance explains.

    The first seed chose the best trials, and so flatters them: the lead is measured on the others.
    It must pass a one-sided t-test, with the variance pooled over all repeated trials and the
    level divided among the contenders, and it must amount to a few held-out images.
    """
    from scipy import stats

    winner, repeated = ranked[0], [trial for trial in ranked if trial.accuracies[1:]]
    control = next((trial for trial in repeated if not trial.number), None)
    if not control:
        return "The control did not finish on several seeds, so nothing is compared with it."
    if winner is control:
        return "The control wins: no other trial did better over all of these seeds."
    ours, theirs = winner.accuracies[1:], control.accuracies[1:]
    lead = np.mean(ours) - np.mean(theirs)
    freedom = sum(len(trial.accuracies) - 1 for trial in repeated)
    spread = math.sqrt(sum((x - t.mean) ** 2 for t in repeated for x in t.accuracies) / freedom)
    critical = stats.t.isf(_FALSE_ALARMS / (len(repeated) - 1), freedom)
    images = max(x.val_images or 1 for x in control.repeats)
    needed = critical * spread * math.sqrt(1 / len(ours) + 1 / len(theirs))
    needed = max(needed, _FEWEST_IMAGES / images)
    answer = "is ahead" if lead >= needed - 1e-9 else "is not clearly ahead"
    return (
        f"Trial {winner.number} {answer} of the control. On the seeds that did not choose it, its "
        f"lead is {100 * lead:.2f} points, and it takes {100 * needed:.2f} to rule out chance.\n"
        f"The standard deviation between seeds is {100 * spread:.2f} points, and one of the "
        f"{images:,} held-out images counts for {100 / images:.2f}."
    )


def write(ranked: Sequence[Ranked], out: Path) -> None:
    """Write the table and, if a trial has finished, the picture."""
    rows = [
        {"trial": trial.number, **trial.values, **{key: getattr(trial, key) for key in _FIGURES}}
        | {"seeds": len(trial.accuracies), "mean_accuracy": trial.mean if trial.repeats else None}
        for trial in ranked
    ]
    folder.claim(out, [TABLE, PICTURE])
    with manifest.publish(out) as draft:
        with (draft / TABLE).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            for row in rows:
                writer.writerow(
                    {k: as_text(x) if isinstance(x, str) else x for k, x in row.items()}
                )
        if done := [row for row in rows if row["status"] == "done"]:
            plot(done, list(ranked[0].values), draft / PICTURE)


def plot(rows: Sequence[Mapping[str, Any]], settings: Sequence[str], path: Path) -> None:
    """Draw validation accuracy against each setting. `rows` are finished trials, the best first."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    lines = math.ceil(len(settings) / 4)
    columns = math.ceil(len(settings) / lines)
    figure = Figure((max(3.1 * columns, 6), 2.8 * lines + 0.6), layout="constrained")
    panels = figure.subplots(lines, columns, sharey=True, squeeze=False)
    longest = max(row["epochs"] for row in rows)
    groups: dict[str, tuple[list, dict[str, Any]]] = {
        "trial": ([row for row in rows if row["epochs"] == longest], {"color": "C0"}),
        "shorter trial": ([row for row in rows if row["epochs"] < longest], {"color": "0.7"}),
        "control": ([row for row in rows if not row["trial"]], {"color": "C1", "marker": "s"}),
        "winner": ([rows[0]], {"s": 150, "facecolor": "none", "edgecolor": "C3"}),
    }
    for axes, name in zip(panels.flat, settings, strict=False):
        for label, (own, style) in groups.items():
            if own:
                points = ([_place(row[key]) for row in own] for key in (name, "val_accuracy"))
                axes.scatter(*points, label=label, **style)
        values = [_place(row[name]) for row in rows]
        if isinstance(values[0], int):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        elif isinstance(values[0], float) and 0 < 10 * min(values) < max(values):
            axes.set_xscale("log")
        axes.set_xlabel(_LABELS.get(name, name.replace("_", " ")))
        axes.margins(0.1)
        axes.grid(alpha=0.3)
    for axes in panels.flat[len(settings) :]:
        axes.set_axis_off()
    ticks = panels[0, 0].get_yticks()
    low, high = panels[0, 0].get_ylim()
    panels[0, 0].set_yticks([y for y in ticks if max(low, 0) <= y <= min(high, 1 + 1e-9)])
    for axes in panels[:, 0]:
        axes.set_ylabel("validation accuracy")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    handles = panels[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def _place(value: Any) -> Any:
    """A choice is a word on its axis, and never a formula."""
    return str(value).replace("$", r"\$") if isinstance(value, str | bool) else value
