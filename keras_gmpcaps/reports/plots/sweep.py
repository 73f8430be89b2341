"""Validation accuracy against each setting of a sweep."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_gmpcaps.reports.plots.canvas import save

_LABELS = {
    "num_prototypes": "prototypes a class",
    "part_prototypes": "prototypes a part",
    "beta": "β",
    "depth": "capsule layers",
    "num_iterations": "routing rounds",
}


def _place(value: Any) -> Any:
    """A choice is a word on its axis, and never a formula."""
    return str(value).replace("$", r"\$") if isinstance(value, str | bool) else value


def accuracies(rows: Sequence[Mapping[str, Any]], settings: Sequence[str], path: Path) -> None:
    """`rows` are the finished trials, the best first."""
    lines = math.ceil(len(settings) / 4)
    columns = math.ceil(len(settings) / lines)
    figure = Figure((max(3.1 * columns, 6), 2.8 * lines + 0.6), layout="constrained")
    panels = figure.subplots(lines, columns, sharey=True, squeeze=False)
    longest = max(row["epochs"] for row in rows)
    kinds: dict[str, tuple[list, dict[str, Any]]] = {
        "trial": ([row for row in rows if row["epochs"] == longest], {"color": "C0"}),
        "shorter trial": ([row for row in rows if row["epochs"] < longest], {"color": "0.7"}),
        "control": ([row for row in rows if not row["trial"]], {"color": "C1", "marker": "s"}),
        "winner": ([rows[0]], {"s": 150, "facecolor": "none", "edgecolor": "C3"}),
    }
    for axes, name in zip(panels.flat, settings, strict=False):
        for label, (own, style) in kinds.items():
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
    save(figure, path)
