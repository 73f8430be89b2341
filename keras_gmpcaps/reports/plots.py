"""The plots that a run leaves in its model folder."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.special import ndtri

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.reports.sheets import mistakes, save
from keras_gmpcaps.store import Metrics, folder
from keras_gmpcaps.tasks import Engine

_DET_TICKS = np.array([0.002, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 0.8])


def of_run(
    metrics: Metrics, unseen: Mapping[str, tuple[Split, Engine]], train: Split, names: Sequence[str]
) -> dict[str, Callable]:
    """Return each plot's writer, by its file's name. Test images are shown, if there are any."""
    plots = {folder.CURVE: learning_curve(metrics.history or [])}
    for name, (split, engine) in unseen.items():
        if getattr(metrics, name).confused is not None:
            predicted = engine.outputs(split.images).class_id
            plots[folder.MISTAKES] = mistakes(split, predicted, train, names)
    for figures in (metrics.verification or {}).values():
        plots[folder.DET] = det_curve(figures)
    return {name: functools.partial(save, figure) for name, figure in plots.items()}


def learning_curve(history: Sequence[dict[str, float]]) -> Figure:
    """Plot the loss and the error, epoch by epoch."""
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
    return figure


def det_curve(figures: Mapping[str, Any]) -> Figure:
    """Plot a verifier's two error rates against each other, on normal-deviate axes."""
    figure = Figure((5.2, 4.8), layout="constrained")
    axes = figure.subplots()
    for number, rates in enumerate(figures["rates"]):
        label = f"{rates['references']} reference{'s' * (rates['references'] > 1)}"
        axes.plot(*_deviates(rates["curve"]), f"C{number}-", label=label)
        axes.plot(*_deviates([rates]), f"C{number}o")
    axes.plot([], [], "ko", label=f"the threshold, {figures['threshold']:.3f}")
    ticks, ends = (ndtri(_DET_TICKS), [f"{100 * x:g}%" for x in _DET_TICKS]), ndtri([0.001, 0.9])
    axes.set_xticks(*ticks)
    axes.set_yticks(*ticks)
    axes.set(xlim=ends, ylim=ends, title=f"{figures['writers']:,} unseen writers")
    axes.set(xlabel="forgeries accepted", ylabel="genuine scans rejected")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def _deviates(points: list[Mapping[str, Any]]) -> np.ndarray:
    shares = [[point[key] or 0 for point in points] for key in ("false_accept", "false_reject")]
    return ndtri(np.clip(shares, 0.001, 0.999))
