"""Locks that end with their process, however that ends."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

LOCK = ".gmpcaps.lock"


@contextlib.contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Without `wait`, a lock that another holds is a `TimeoutError`."""
    with filelock.FileLock(path, timeout=-1 if wait else 0):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows removes it on release instead
                path.unlink()


@contextlib.contextmanager
def held(folder: Path) -> Iterator[None]:
    """Make `folder`, and keep other runs out of it. If it stays empty, it is removed again."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_empty, made)
        try:
            stack.enter_context(locked(folder / LOCK, wait=False))
        except TimeoutError:
            raise FileExistsError(
                f"Another run is writing to {folder}. Wait for it, or choose another folder."
            ) from None
        yield


def _remove_empty(folders: list[Path]) -> None:
    with contextlib.suppress(OSError):
        for folder in folders:
            folder.rmdir()
