"""Figures 3 to 5 of the paper: a part's prototypes find two kinds of eye that no label names.

`gmpcaps train faces_gmp` trains this network again. Pass its folder to draw that one instead.
"""

import sys

import numpy as np
from matplotlib.figure import Figure, SubFigure

import keras_gmpcaps as gmp
from keras_gmpcaps.datasets.readers import faces
from keras_gmpcaps.experiments.eyes import eye_part

model = gmp.zoo.load(sys.argv[1] if sys.argv[1:] else "faces_gmp")
part, winners, agreement = eye_part(model)
print(f"Accuracy: {agreement:.1%} of unseen faces have their eyes told apart by part {part}")


def show(panel: SubFigure, title: str, rows: dict[str, np.ndarray]) -> None:
    panel.suptitle(title)
    for axes, (label, images) in zip(panel.subplots(len(rows)), rows.items(), strict=True):
        framed = np.pad(images[..., 0], ((0, 0), (0, 0), (1, 1)), constant_values=images.max())
        axes.imshow(np.hstack(list(framed)), "gray")
        axes.set(ylabel=label, xticks=[], yticks=[], frame_on=False)


rng = np.random.default_rng(2)
whole, kinds = faces.draw_faces(6, rng)
eyes = {"round eyes": whole[kinds == 0], "closed eyes": whole[kinds == 1]}
noise = faces.draw_noise(3, float(whole.mean()), rng)
dropped = {kind: faces.drop_patches(images, rng) for kind, images in eyes.items()}
test = faces.load().test
eye_areas = test.images[test.labels == 1, 6:36, 4:60]

figure = Figure((11, 3.8), layout="constrained")
grid = figure.add_gridspec(1, 3)
third, fourth, fifth = (figure.add_subfigure(grid[column]) for column in range(3))
show(third, "Figure 3: the two classes", eyes | {"noise": noise})
show(fourth, "Figure 4: patches dropped", dropped)
means = {f"prototype {k}": eye_areas[winners == k].mean(axis=0)[None] for k in (0, 1)}
show(fifth, "Figure 5: mean eyes, by winner", means)
figure.savefig("faces.png", dpi=100)
print("Saved faces.png")
