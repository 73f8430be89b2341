"""A CSV file with a row for each run, and its summary."""

import csv
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils import ownership
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic

KEY = ("dataset", "protocol", "method", "split")
NO_RUNS = "No run of this table has been made."
_LONGEST_HEADER = 4096  # characters; another file may be one endless line

Figures: TypeAlias = dict[str, float]


class Job(NamedTuple):
    """One run. It holds its recipe, so that an invalid one stops a table before any training."""

    dataset: str
    method: str
    recipe: Recipe  # its seed also divides the data, if there is a division to draw
    measure: Callable[[Recipe], Figures]
    protocol: str = "fixed"

    def key(self) -> dict[str, str]:
        values = self.dataset, self.protocol, self.method, str(self.recipe.seed)
        return dict(zip(KEY, values, strict=True))


class Results:
    """Rewritten after every run, so that an interrupted experiment goes on where it stopped."""

    def __init__(self, path: Path, figures: Sequence[str]) -> None:
        self.path, self.figures, self.columns = path, figures, [*KEY, *figures]
        self.rows = self._read()

    def has(self, job: Job) -> bool:
        return any(row.items() >= job.key().items() for row in self.rows)

    def add(self, job: Job, figures: Mapping[str, float]) -> None:
        self.rows = self._read()  # another process may be filling in other cells
        if not self.has(job):
            self.rows.append(job.key() | {name: str(round(x, 6)) for name, x in figures.items()})
        with atomic(self.path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self.columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self.rows)

    def values(self, figure: str, **key: str) -> list[float]:
        rows = (row for row in self.rows if row.items() >= key.items())
        return [float(row[figure]) for row in rows if row.get(figure)]

    def summary(self) -> str:
        """A Markdown table of each method's mean and standard deviation over its seeds."""
        lines = [["data", "method", "seeds", *(f.replace("_", " ") for f in self.figures)]]
        for dataset, method in dict.fromkeys((row["dataset"], row["method"]) for row in self.rows):
            key = {"dataset": dataset, "method": method}
            cells = [cell(figure, self.values(figure, **key)) for figure in self.figures]
            lines.append([dataset, method, str(len(self.values("split", **key))), *cells])
        return markdown(lines)

    def _is_ours(self, path: Path) -> bool:
        if path != self.path or not path.is_file():
            return False
        with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            return next(csv.reader([file.readline(_LONGEST_HEADER)])) == self.columns

    def _read(self) -> list[dict[str, str]]:
        objection = "it is not a CSV file with this table's columns"
        ownership.claim([self.path], self._is_ours, True, "a table", objection)
        if not self.path.exists():
            return []
        with self.path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            rows = list(csv.DictReader(file))
        for number, row in enumerate(rows, 2):
            if None in row or not _is_share(row["accuracy"]):
                raise UserError(f"Row {number} of {self.path} is damaged. Delete that row.")
        return rows


def cell(figure: str, values: Sequence[float]) -> str:
    """A mean and standard deviation, in percent."""
    if not values:
        return ""
    if figure == "parameters":
        return f"{statistics.mean(values):,.0f}"
    digits = 2 if figure == "accuracy" else 1
    spread = f" ± {100 * statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{100 * statistics.mean(values):.{digits}f}{spread}"


def markdown(lines: Sequence[Sequence[str]]) -> str:
    """The first line and column are titles. Rows and columns that are otherwise empty go."""
    header, body = lines[0], [line for line in lines[1:] if any(line[1:])]
    if not body:
        return NO_RUNS
    kept = [n for n in range(len(header)) if any(line[n] for line in body)]
    table = header, ["---"] * len(header), *body
    return "\n".join(f"| {' | '.join(line[n] for n in kept)} |" for line in table)


def _is_share(text: str | None) -> bool:
    try:
        return 0 <= float(text or math.nan) <= 1
    except ValueError:
        return False
