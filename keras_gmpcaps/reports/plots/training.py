"""The plots that a run leaves in its model folder."""

import functools
from collections.abc import Callable, Mapping, Sequence

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.reports.plots import canvas, curves, det, mistakes
from keras_gmpcaps.store import Metrics, folder
from keras_gmpcaps.tasks import Engine


def of_run(
    metrics: Metrics, unseen: Mapping[str, tuple[Split, Engine]], train: Split, names: Sequence[str]
) -> dict[str, Callable]:
    """Return each plot's writer, by its file's name. Test images are shown, if there are any."""
    writers: dict[str, Callable] = {}
    writers[folder.CURVE] = functools.partial(curves.learning_curve, metrics.history or [])
    for name, (split, engine) in unseen.items():
        if getattr(metrics, name).confused is not None:
            figure = mistakes.mistakes(split, engine.outputs(split.images).class_id, train, names)
            writers[folder.MISTAKES] = functools.partial(canvas.save, figure)
    for figures in (metrics.verification or {}).values():
        writers[folder.DET] = functools.partial(det.det, figures)
    return writers
