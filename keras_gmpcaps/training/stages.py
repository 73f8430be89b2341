"""One network's training, shown as it goes and resumable. A run has up to three."""

import time
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import devices, fitting
from keras_gmpcaps.training.checkpoints import Checkpoint


class Stage:
    """The recipe's network, restored from the checkpoint at `path` if there is one."""

    def __init__(self, recipe: Recipe, train: Split, path: Path, overwrite: bool) -> None:
        self._recipe, self._train = recipe, train
        self.model, self._trainer = fitting.prepare(recipe, train)
        self._checkpoint = Checkpoint(path, recipe, train)
        self._checkpoint.restore(self._trainer, overwrite)
        self.history = self._checkpoint.history

    def finish(self, validation: Split, console: Console) -> None:
        """Train the epochs that the checkpoint lacks, with a progress bar and a line for each."""
        recipe, train, done = self._recipe, self._train, len(self.history)
        used = ", ".join(devices.in_use(fitting.batch_size(recipe, train)))
        console.print(
            f"Training {self.model.name}, {self.model.count_params():,} parameters, on "
            f"{len(train):,} images, with {len(validation):,} held out, using {used}."
            + (f" Resuming after epoch {done}." if done else "")
        )
        steps = fitting.steps_per_epoch(recipe, train)
        origin = time.monotonic() - (self.history[-1]["seconds"] if done else 0)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Training", total=recipe.epochs * steps, completed=done * steps)
            for epoch in range(done, recipe.epochs):
                logs = fitting.train_epoch(
                    self._trainer, recipe, train, epoch, lambda: bar.advance(task)
                )
                line = f"loss {logs['loss']:.4f}, accuracy {logs['accuracy']:.2%}"
                if validation:
                    logs |= fitting.validate(self.model, self._trainer.loss, validation)
                    line += f"; held out {logs['val_loss']:.4f}, {logs['val_accuracy']:.2%}"
                self._checkpoint.save(self._trainer, logs | {"seconds": time.monotonic() - origin})
                console.print(f"Epoch {epoch + 1}/{recipe.epochs}: {line}")
