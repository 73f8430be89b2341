"""Loss and error, epoch by epoch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_gmpcaps.reports.plots.canvas import save


def learning_curve(history: Sequence[dict[str, float]], path: Path) -> None:
    figure = Figure((9, 3.4), layout="constrained")
    loss, error = figure.subplots(1, 2)
    epochs = range(1, len(history) + 1)
    lines = {"": "training, with augmentation and competition", "val_": "validation"}
    for number, (prefix, label) in enumerate(lines.items()):
        losses, accuracies = (
            np.array([row.get(prefix + key, np.nan) for row in history])
            for key in ("loss", "accuracy")
        )
        if not np.isnan([losses, accuracies]).all():
            loss.plot(epochs, losses, f"C{number}.-", label=label)
            error.plot(epochs, 1 - accuracies, f"C{number}.-")
    loss.set(title="Loss", xlabel="epoch", yscale="log")
    error.set(title="Error", xlabel="epoch")
    error.set_yscale("symlog", linthresh=0.01)  # logarithmic, but with room for no errors at all
    error.set_yticks([0, 0.005, 0.01, 0.03, 0.1, 0.3, 1])
    error.set_ylim(0, 1)
    error.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    for axes in (loss, error):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    save(figure, path)


def robustness(curves: dict[str, dict[str, dict[float, list[float]]]], path: Path) -> None:
    """A panel for each distortion, with each method's accuracies over its seeds at each amount."""
    figure = Figure((10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (distortion, methods) in zip(panels, curves.items(), strict=True):
        for method, points in methods.items():
            amounts, accuracies = list(points), np.array(list(points.values()))
            axes.plot(amounts, accuracies.mean(axis=1), ".-", label=method)
            axes.fill_between(amounts, accuracies.min(axis=1), accuracies.max(axis=1), alpha=0.2)
        axes.set(xlabel=distortion)
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="test accuracy")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panels[0].legend(frameon=False, title="mean and range of the seeds")
    save(figure, path)
