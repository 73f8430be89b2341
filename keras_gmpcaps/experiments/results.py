"""A CSV file with a row for each run, and its summary."""

import csv
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from keras_gmpcaps.files import atomic

KEY = ("dataset", "protocol", "method", "split")

Row = dict[str, str]


class Results:
    """Rewritten after every run, so that an interrupted experiment goes on where it stopped."""

    def __init__(self, path: Path, figures: Sequence[str]) -> None:
        self.path, self.figures, self.columns = path, figures, [*KEY, *figures]
        self.rows: list[Row] = []
        if path.exists():
            with path.open(newline="", encoding="utf-8-sig") as file:
                reader = csv.DictReader(file)
                if reader.fieldnames != self.columns:
                    raise ValueError(
                        f"{path} has other columns than this table. Choose another --out."
                    )
                self.rows = list(reader)

    def ensure(
        self, dataset: str, method: str, seed: int, run: Callable[[], Mapping[str, float]]
    ) -> None:
        """Do and record `run`, unless the file has its row."""
        key = dict(zip(KEY, (dataset, "fixed", method, str(seed)), strict=True))
        if any(row.items() >= key.items() for row in self.rows):
            return
        self.rows.append(key | {name: str(round(value, 4)) for name, value in run().items()})
        with atomic(self.path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self.columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self.rows)

    def summary(self) -> str:
        """A Markdown table of each method's mean and standard deviation over its seeds."""
        lines = [["data", "method", "seeds", *(f.replace("_", " ") for f in self.figures)]]
        lines.append(["---"] * len(lines[0]))
        for pair in dict.fromkeys((row["dataset"], row["method"]) for row in self.rows):
            rows = [row for row in self.rows if (row["dataset"], row["method"]) == pair]
            cells = [_cell(f, [float(row[f]) for row in rows if row.get(f)]) for f in self.figures]
            lines.append([*pair, str(len(rows)), *cells])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(figure: str, values: Sequence[float]) -> str:
    if not values:
        return ""
    if figure == "parameters":
        return f"{statistics.mean(values):,.0f}"
    digits = 2 if figure == "accuracy" else 1
    spread = f" ± {100 * statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{100 * statistics.mean(values):.{digits}f}{spread}"
