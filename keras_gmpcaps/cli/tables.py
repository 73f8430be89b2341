"""Tables: an evaluation's for a terminal, and the answers' for a spreadsheet."""

import csv
import io
import json
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len

from keras_gmpcaps.reports import verification
from keras_gmpcaps.utils.text import as_text, visible

_MOST_CLASSES, _MOST_PAIRS = 20, 10


def classes(figures: Sequence[Mapping[str, Any]]) -> list[str]:
    """The lines of all classes that occur or, if they are many, of the weakest."""
    shown, heading = [x for x in figures if x["f1"] is not None], []
    if len(shown) > _MOST_CLASSES:
        heading = [f"The {_MOST_CLASSES} weakest of {len(shown):,} classes; --json has all:"]
        shown = sorted(shown, key=lambda x: (x["f1"], -x["images"]))[:_MOST_CLASSES]
    rows = [
        [x["label"], f"{x['images']:,}", *map(_percent, (x["precision"], x["recall"], x["f1"]))]
        for x in shown
    ]
    return heading + _aligned([["class", "images", "precision", "recall", "F1"], *rows])


def confusion(matrix: Sequence[Sequence[int]], names: Sequence[str]) -> list[str]:
    """The lines of the matrix or, if it does not fit the terminal, of its commonest mistakes."""
    counts = np.array(matrix)
    occurring = np.flatnonzero(counts.any(axis=0) | counts.any(axis=1)).tolist()
    counts, names = counts[np.ix_(occurring, occurring)], [names[x] for x in occurring]
    if len(names) <= _MOST_CLASSES:
        numbers = [f"#{number}" for number in range(1, len(names) + 1)]
        numbered = [f"{number:3} {name}" for number, name in zip(numbers, names, strict=True)]
        for lines in _grid(counts, names, names), _grid(counts, numbered, numbers):
            if max(map(cell_len, lines)) <= shutil.get_terminal_size().columns:
                return ["Each class's images (rows), by the answer (columns):", *lines]
    return _mistakes(counts, names)


def rates(figures: Mapping[str, Any]) -> list[str]:
    """The lines of a verifier's errors."""
    rows = [["references", *verification.RATES.values(), "at --threshold"]]
    for own in figures["rates"]:
        best = "-" if (x := own["equal_error_threshold"]) is None else f"{x:.3f}"
        rows.append([str(own["references"]), *verification.percents(own), best])
    title = (
        f"Writers: {figures['writers']:,}. At the model's threshold of {figures['threshold']:.3f}:"
    )
    return [title, *_aligned(rows)]


class Sheet:
    """Prints answers as CSV in UTF-8. The header waits for the first, in case none can be given."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns, self._has_header = columns, False
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")

    def add(self, answer: Mapping[str, Any]) -> None:
        if not self._has_header:
            csv.writer(sys.stdout).writerow(self._columns)
            self._has_header = True
        cells = (_cell(answer.get(column)) for column in self._columns)
        # Quoted, since a spreadsheet may also divide at semicolons and tabs.
        csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        value = json.dumps(value)
    elif isinstance(value, list):  # as a label file has them
        value = "; ".join(value)
    elif isinstance(value, dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    return as_text(visible(value) if sys.stdout.isatty() else value)


def _grid(counts: np.ndarray, left: Sequence[str], top: Sequence[str]) -> list[str]:
    cells = [[f"{count:,}" if count else "." for count in row] for row in counts]
    return _aligned([["", *top], *([name, *row] for name, row in zip(left, cells, strict=True))])


def _mistakes(counts: np.ndarray, names: Sequence[str]) -> list[str]:
    pairs = [(label, answer) for label, answer in np.argwhere(counts) if label != answer]
    if not pairs:
        return ["No class was taken for another."]
    pairs.sort(key=lambda pair: -counts[pair])
    rows = [[names[i], names[j], f"{counts[i, j]:,}"] for i, j in pairs[:_MOST_PAIRS]]
    table = _aligned([["class", "taken for", "images"], *rows], num_names=2)
    return ["The commonest mistakes; --json has the whole confusion matrix:", *table]


def _aligned(rows: Sequence[Sequence[str]], num_names: int = 1) -> list[str]:
    """The first `num_names` columns to the left, and the figures to the right."""
    columns = []
    for place, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(visible, column))
        width = max(map(cell_len, cells))
        gaps = ((cell, " " * (width - cell_len(cell))) for cell in cells)
        columns.append([cell + gap if place < num_names else gap + cell for cell, gap in gaps])
    return ["  ".join(row) for row in zip(*columns, strict=True)]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
