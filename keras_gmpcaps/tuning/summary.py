"""A sweep's trials as a table and a picture."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_gmpcaps.tuning import folders, space
from keras_gmpcaps.tuning.folders import FIGURES, PICTURE, TABLE
from keras_gmpcaps.tuning.trials import Trial
from keras_gmpcaps.utils.files import atomic
from keras_gmpcaps.utils.text import visible


def _rows(ranked: Sequence[Trial]) -> list[dict[str, Any]]:
    return [
        {"trial": trial.number, **trial.values, **{key: getattr(trial, key) for key in FIGURES}}
        for trial in ranked
    ]


def text(ranked: Sequence[Trial]) -> str:
    lines = [["trial", *ranked[0].values, "epochs", "parameters", "validation"]]
    notes = [""]
    for trial in ranked:
        accuracy = f"{trial.val_accuracy:.2%}" if trial.status == "done" else trial.status
        size = f"{trial.parameters:,}" if trial.parameters else ""
        values = (visible(space.shown(value)) for value in trial.values.values())
        lines.append([str(trial.number), *values, str(trial.epochs), size, accuracy])
        notes.append(visible(trial.reason) or ("" if trial.number else "the control"))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([*map(str.rjust, line, widths), note]).rstrip()
        for line, note in zip(lines, notes, strict=True)
    )


def write(ranked: Sequence[Trial], out: Path) -> None:
    from keras_gmpcaps.reports.plots import sweep  # imports Matplotlib

    folders.claim(out, [TABLE, PICTURE])
    table = _rows(ranked)
    with atomic(out / TABLE) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(table[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(table)
    if done := [row for row in table if row["status"] == "done"]:
        sweep.accuracies(done, list(ranked[0].values), out / PICTURE)
