"""Loss and error, epoch by epoch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_gmpcaps.plots.canvas import save


def learning_curve(history: Sequence[dict[str, float]], path: Path) -> None:
    figure = Figure((9, 3.4), layout="constrained")
    loss, error = figure.subplots(1, 2)
    epochs = range(1, len(history) + 1)
    for prefix, label in (
        ("", "training, with augmentation and competition"),
        ("val_", "validation"),
    ):
        if f"{prefix}loss" in history[0]:
            loss.plot(epochs, [row[f"{prefix}loss"] for row in history], ".-", label=label)
            error.plot(epochs, 1 - np.array([row[f"{prefix}accuracy"] for row in history]), ".-")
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
