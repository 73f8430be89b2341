"""The stages that find subclasses, for a network that users train with their own `fit`."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_gmpcaps import store
from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import NOTHING
from keras_gmpcaps.models import probes
from keras_gmpcaps.training import objectives
from keras_gmpcaps.training.checkpoints import RunState
from keras_gmpcaps.training.plan import plan
from keras_gmpcaps.training.stages import Trainer
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.progress import Progress


@dataclasses.dataclass(frozen=True, eq=False)
class Discovery:
    """What `discover` found.

    Attributes:
        counts: Of each class, for `num_prototypes`.
        backbone: Trained, for `gmp_capsnet` to start from.
        targets: For `teacher`: each image's class, and its kind among those of all classes.
        weights: For `sample_weight`: more for a rare kind, and zero for a disputed label.
    """

    counts: tuple[int, ...]
    backbone: keras.Model
    targets: dict[str, np.ndarray]
    weights: np.ndarray

    def teacher(self, model: keras.Model) -> keras.Model:
        """Return `model` with the outputs "classes" and "kinds". Fitting it trains `model`."""
        if probes.counts(model) != self.counts or model.output_shape != (None, len(self.counts)):
            raise UserError(
                f"The model must give class probabilities, and have num_prototypes={self.counts}. "
                f"Received: {probes.counts(model)} prototypes and the output {model.output_shape}"
            )
        return objectives.with_subclass_output(model, model.inputs[0])


def discover(
    images: np.ndarray, labels: np.ndarray, *, verbose: bool = True, **overrides: Any
) -> Discovery:
    """Find the subclasses (kinds) of each class, by contrastive pretraining and clustering.

    It does what `glyphs_gmp` does before its main stage, and sets Keras's global random seed.

    Args:
        images: `(count, rows, columns, channels)`, with pixels from 0 to 255.
        labels: Each image's class.
        verbose: Show progress on standard error.
        **overrides: Other values for keys of that recipe, such as `num_prototypes="auto"`.

    Returns:
        The counts, backbone, targets and weights for your own `fit`.
    """
    images = checks.plain(images)
    if images.ndim not in (3, 4):
        raise UserError(
            f"Images must be (count, rows, columns, channels). Received: {images.shape}"
        )
    shape = (*images.shape[1:], 1)[:3]
    recipe = store.find_recipe("glyphs_gmp").replace(**{"input_shape": shape} | overrides)
    if recipe.caches_features or not recipe.discovery_epochs:
        raise UserError("`discover` needs network=gmp_capsnet, and `discovery_epochs` above 0.")
    source = recipe.open((images, labels))
    recipe = store.resolve(recipe, source)
    train = recipe.load_data(source).train
    stages = plan(recipe, has_held_out=False)[:-1]
    trainer = Trainer([(stage, train) for stage in stages], NOTHING, RunState(), Progress(verbose))
    last = trainer.run()[-1]
    found = objectives.cluster(recipe, train, last.engine, np.ones(len(train)))
    weights, subclasses, counts = map(np.asarray, found)
    targets = {objectives.CLASSES: train.labels, objectives.SUBCLASSES: subclasses}
    weights = (weights / weights.mean()).astype("float32")
    return Discovery(tuple(counts.tolist()), last.network.backbone, targets, weights)
