"""A run, the CSV file that has a row for each, and its summary in Markdown."""

import csv
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic

KEY = "dataset", "protocol", "method", "split"
SIZE_AND_ACCURACY = "parameters", "accuracy"
NO_RUNS = "No run of this table has been made."
_LONGEST_HEADER = 4096  # characters; another file may be one endless line

Metrics: TypeAlias = dict[str, float]


class Job(NamedTuple):
    """One run. It holds its recipe, so that an invalid one stops a table before any training."""

    dataset: str
    method: str
    recipe: Recipe  # its seed also splits the data, if there is a split to draw
    measure: Callable[[Recipe], Metrics]
    protocol: str = "fixed"

    def key(self) -> dict[str, str]:
        values = self.dataset, self.protocol, self.method, str(self.recipe.seed)
        return dict(zip(KEY, values, strict=True))


class Results:
    """A table's CSV file. It is rewritten after every run, so that an experiment can resume."""

    def __init__(self, path: Path, metrics: Sequence[str]) -> None:
        self.path, self.metrics, self.columns = path, metrics, [*KEY, *metrics]
        self.rows = self._read()

    def has(self, job: Job) -> bool:
        return any(row.items() >= job.key().items() for row in self.rows)

    def add(self, job: Job, metrics: Metrics) -> None:
        self.rows = self._read()  # another process may be filling in other cells
        if not self.has(job):
            self.rows.append(
                job.key() | {name: str(round(float(x), 6)) for name, x in metrics.items()}
            )
        with atomic(self.path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self.columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self.rows)

    def values(self, metric: str, **key: str) -> list[float]:
        """Return `metric` of the rows that have these values in their other columns."""
        rows = (row for row in self.rows if row.items() >= key.items())
        return [float(row[metric]) for row in rows if row.get(metric)]

    def summary(self) -> str:
        """Return a Markdown table of each method's mean and standard deviation over its seeds."""
        lines = [["data", "method", "seeds", *(name.replace("_", " ") for name in self.metrics)]]
        for dataset, method in dict.fromkeys((row["dataset"], row["method"]) for row in self.rows):
            key = {"dataset": dataset, "method": method}
            cells = [cell(metric, self.values(metric, **key)) for metric in self.metrics]
            lines.append([dataset, method, str(len(self.values("split", **key))), *cells])
        return markdown(lines)

    def _read(self) -> list[dict[str, str]]:
        if not self.path.exists():
            return []
        with self.path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            if next(csv.reader([file.readline(_LONGEST_HEADER)])) != self.columns:
                raise FileExistsError(
                    f"{self.path} is in the way: it is not a CSV file with this table's columns. "
                    "Choose another --out."
                )
            rows = list(csv.DictReader(file, self.columns))
        for number, row in enumerate(rows, 2):
            if None in row or not _is_fraction(row["accuracy"]):
                raise UserError(f"Row {number} of {self.path} is damaged. Delete that row.")
        return rows


def cell(metric: str, values: Sequence[float]) -> str:
    """Return the mean and standard deviation, in percent unless they count parameters."""
    if not values:
        return ""
    if metric == "parameters":
        return f"{statistics.mean(values):,.0f}"
    digits = 2 if metric == "accuracy" else 1
    spread = f" ± {100 * statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{100 * statistics.mean(values):.{digits}f}{spread}"


def markdown(lines: Sequence[Sequence[str]]) -> str:
    """Return a table whose first line and column are titles, without empty rows and columns."""
    header, body = lines[0], [line for line in lines[1:] if any(line[1:])]
    if not body:
        return NO_RUNS
    kept = [n for n in range(len(header)) if any(line[n] for line in body)]
    table = header, ["---"] * len(header), *body
    return "\n".join(f"| {' | '.join(line[n] for n in kept)} |" for line in table)


def _is_fraction(text: str | None) -> bool:
    try:
        return 0 <= float(text or math.nan) <= 1
    except ValueError:
        return False
