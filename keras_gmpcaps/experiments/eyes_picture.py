"""The paper's Figures 3 to 5: the toy faces, and the eyes that each prototype wins."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, SubFigure

from keras_gmpcaps.datasets.readers import generated
from keras_gmpcaps.reports.plots import canvas


def draw(unseen: np.ndarray, winners: np.ndarray, path: Path) -> None:
    """`winners` has a part's winning prototype for each of the faces `unseen`."""
    rng = np.random.default_rng(2)
    whole, kinds = generated.draw_faces(6, rng)
    eyes = {"round eyes": whole[kinds == 0], "closed eyes": whole[kinds == 1]}
    noise = generated.draw_noise(3, float(whole.mean()), rng)
    dropped = {kind: generated.drop_patches(images, rng) for kind, images in eyes.items()}
    areas = unseen[:, 6:36, 4:60]
    means = {f"prototype {k}": areas[winners == k].mean(axis=0)[None] for k in np.unique(winners)}

    figure = Figure((11, 3.8), layout="constrained")
    grid = figure.add_gridspec(1, 3)
    third, fourth, fifth = (figure.add_subfigure(grid[column]) for column in range(3))
    _show(third, "Figure 3: the two classes", eyes | {"noise": noise})
    _show(fourth, "Figure 4: patches dropped", dropped)
    _show(fifth, "Figure 5: mean eyes, by winner", means)
    canvas.save(figure, path)


def _show(panel: SubFigure, title: str, rows: dict[str, np.ndarray]) -> None:
    panel.suptitle(title)
    column = panel.subplots(len(rows), squeeze=False)[:, 0]
    for axes, (label, images) in zip(column, rows.items(), strict=True):
        framed = np.pad(images[..., 0], ((0, 0), (0, 0), (1, 1)), constant_values=images.max())
        axes.imshow(np.hstack(list(framed)), "gray")
        axes.set(ylabel=label, xticks=[], yticks=[], frame_on=False)
