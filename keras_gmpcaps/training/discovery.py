"""The stages that find kinds, for a network that users train with their own `fit`."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import NOTHING
from keras_gmpcaps.models import probes, teaching
from keras_gmpcaps.training.lessons import LESSONS
from keras_gmpcaps.training.plan import plan
from keras_gmpcaps.training.progress import Progress
from keras_gmpcaps.training.stages import StageTrainer
from keras_gmpcaps.utils.errors import UserError


@dataclasses.dataclass(frozen=True, eq=False)
class Kinds:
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
        """`model` with the outputs "classes" and "kinds". Fitting it trains `model`."""
        if probes.counts(model) != self.counts or model.output_shape != (None, len(self.counts)):
            raise UserError(
                f"The model must give class probabilities, and have num_prototypes={self.counts}. "
                f"Received: {probes.counts(model)} prototypes and the output {model.output_shape}"
            )
        return teaching.teacher(model)


def discover(
    images: np.ndarray, labels: np.ndarray, *, verbose: bool = True, **overrides: Any
) -> Kinds:
    """Find the kinds inside each class, as `glyphs_gmp` does. It sets Keras's global random seed.

    Args:
        images: `(count, rows, columns, channels)`, with pixels from 0 to 255.
        labels: Each image's class.
        verbose: Show progress on standard error.
        **overrides: Other values for keys of that recipe, such as `num_prototypes="auto"`.
    """
    images = checks.plain(images)
    if images.ndim not in (3, 4):
        raise UserError(
            f"Images must be (count, rows, columns, channels). Received: {images.shape}"
        )
    shape = (*images.shape[1:], 1)[:3]
    recipe = zoo.find_recipe("glyphs_gmp").replace(**{"input_shape": shape} | overrides)
    if not recipe.discovers:
        raise UserError("`discover` needs network=gmp_capsnet, and `discovery_epochs` above 0.")
    source = recipe.open((images, labels))
    recipe = zoo.resolve(recipe, source)
    train = recipe.load_data(source).train
    *stages, main = plan(recipe, has_held_out=False)
    trainers = [StageTrainer(stage, train, NOTHING, None, False) for stage in stages]
    progress, done, total = Progress(verbose), 0, sum(trainer.steps for trainer in trainers)
    model: keras.Model = None
    for trainer in trainers:
        model, done = trainer.train(model, (), progress, (done, total)).model, done + trainer.steps
    chances, prototypes, counts = map(np.asarray, LESSONS[main.lesson].study(recipe, train, model))
    targets = {teaching.CLASSES: train.labels, teaching.KINDS: prototypes}
    weights = (chances / chances.mean()).astype("float32")
    return Kinds(tuple(counts.tolist()), model.get_layer("backbone"), targets, weights)
