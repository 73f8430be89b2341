"""What long work shows as it goes: lines on standard error and, on a terminal, a bar."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

from keras_gmpcaps.utils.text import visible

T = TypeVar("T")


class Progress:
    """Shows nothing unless it is `verbose`."""

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self._console = Console(stderr=True, quiet=not verbose, markup=False, highlight=False)

    def say(self, text: str) -> None:
        self._console.print(visible(text), soft_wrap=True)

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}")

    @contextlib.contextmanager
    def bar(self, total: int) -> Iterator[Callable[[int, str], None]]:
        """Yield a function that sets the steps that are done, and the text beside the bar."""
        columns = progress.BarColumn(), progress.TaskProgressColumn(), "{task.description}"
        bar = progress.Progress(*columns, console=self._console, transient=True)
        task = bar.add_task("", total=total)
        with bar if self._console.is_terminal else contextlib.nullcontext():
            yield lambda done, text: bar.update(task, completed=done, description=text)

    def track(self, steps: Sequence[T], title: str) -> Iterator[T]:
        with self.bar(len(steps)) as update:
            for done, step in enumerate(steps):
                update(done, title)
                yield step
