"""A CSV file with a row for each run, and its summary."""

import csv
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic

KEY = ("dataset", "protocol", "method", "split")


class Job(NamedTuple):
    dataset: str
    method: str
    split: int  # seeds the run, and the division of the data if there is one to draw
    run: Callable[[], Mapping[str, float]]
    protocol: str = "fixed"

    def key(self) -> dict[str, str]:
        return {column: str(getattr(self, column)) for column in KEY}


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

    def _read(self) -> list[dict[str, str]]:
        if not self.path.exists():
            return []
        with self.path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            reader = csv.DictReader(file)
            if reader.fieldnames != self.columns:
                raise UserError(
                    f"{self.path} has other columns than this table. Choose another --out."
                )
            rows = list(reader)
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
    header, *body = lines
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *body))


def _is_share(text: str | None) -> bool:
    try:
        return 0 <= float(text or math.nan) <= 1
    except ValueError:
        return False
