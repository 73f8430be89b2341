"""What a run shows as it goes: a line for each epoch and, on a terminal, a bar."""

import contextlib
import datetime
import time
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from rich import progress
from rich.console import Console

from keras_gmpcaps.utils.text import visible


class Progress(keras.callbacks.Callback):
    """One for all stages, so that the time left is the whole run's."""

    def __init__(self, verbose: bool) -> None:
        super().__init__()
        console = Console(stderr=True, quiet=not verbose, markup=False, highlight=False)
        columns = progress.BarColumn(), progress.TaskProgressColumn(), "{task.description}"
        self._bar = progress.Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        )
        self._task = self._bar.add_task("", total=None)
        self._done = self._total = self._timed_from = 0
        self._clock = self._pace = 0.0

    def say(self, text: str) -> None:
        self._bar.console.print(visible(text), soft_wrap=True)

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}")

    @contextlib.contextmanager
    def showing(self, done: int, total: int) -> Iterator[None]:
        """Around a stage that starts after `done` of the run's `total` steps."""
        self._done, self._total, self._timed_from = done, total, done + 1
        self._bar.update(self._task, completed=done, total=total)
        with contextlib.nullcontext() if self._bar.disable else self._bar:
            yield

    def counting(self, steps: Sequence[int], title: str) -> Iterator[int]:
        """Work that is no stage's."""
        with self.showing(0, len(steps)):
            for done, step in enumerate(steps):
                self._bar.update(self._task, completed=done, description=title)
                yield step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._done += 1
        if self._done == self._timed_from:  # the first step compiles
            self._clock = time.monotonic()
        else:
            self._pace = (time.monotonic() - self._clock) / (self._done - self._timed_from)
        self._bar.update(self._task, completed=self._done, description=self._left())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        parts = [f"loss {logs['loss']:.4f}"]
        if "accuracy" in logs:  # a verifier has none in training, nor a held-out loss
            parts[0] += f", accuracy {logs['accuracy']:.2%}"
        if "val_accuracy" in logs:
            loss = f"{logs['val_loss']:.4f}, " if "val_loss" in logs else ""
            parts.append(f"held out {loss}{logs['val_accuracy']:.2%}")
        line = "; ".join(filter(None, [*parts, self._left()]))
        self.say(f"Epoch {epoch + 1}/{self.params['epochs']}: {line}")

    def _left(self) -> str:
        seconds = self._pace * (self._total - self._done)
        return f"about {datetime.timedelta(seconds=round(seconds))} left" if seconds else ""
