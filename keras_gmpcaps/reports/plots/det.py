"""A verifier's two errors against each other, on normal-deviate axes: a DET plot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

from keras_gmpcaps.reports.plots.canvas import save

_TICKS = np.array([0.002, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 0.8])


def det(figures: Mapping[str, Any], path: Path) -> None:
    """`figures` are those of `reports.verification`."""
    figure = Figure((5.2, 4.8), layout="constrained")
    axes = figure.subplots()
    for number, rates in enumerate(figures["rates"]):
        label = f"{rates['references']} reference{'s' * (rates['references'] > 1)}"
        axes.plot(*_places(rates["curve"]), f"C{number}-", label=label)
        axes.plot(*_places([rates]), f"C{number}o")
    axes.plot([], [], "ko", label=f"the threshold, {figures['threshold']:.3f}")
    ticks, ends = (ndtri(_TICKS), [f"{100 * x:g}%" for x in _TICKS]), ndtri([0.001, 0.9])
    axes.set_xticks(*ticks)
    axes.set_yticks(*ticks)
    axes.set(xlim=ends, ylim=ends, title=f"{figures['writers']:,} unseen writers")
    axes.set(xlabel="forgeries accepted", ylabel="genuine scans rejected")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    save(figure, path)


def _places(points: list[Mapping[str, Any]]) -> np.ndarray:
    shares = [[point[key] or 0 for point in points] for key in ("false_accept", "false_reject")]
    return ndtri(np.clip(shares, 0.001, 0.999))
