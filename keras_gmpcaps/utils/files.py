"""Locks, and writes that happen whole or not at all, wherever a kill falls."""

import contextlib
import ctypes
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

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


_DRAFT, _INCOMING = ".partial-gmpcaps-", ".incoming-gmpcaps"
_NEW, _OLD = "new", "old"
_BLOCK = 2**20  # bytes


@contextlib.contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """A path to write a file or folder to. It becomes `target` if the block succeeds."""
    place = target.resolve() if target.is_dir() else target
    with _scratch(place.parent, target) as scratch:
        yield (draft := scratch / _NEW / place.name)
        if draft.is_dir() and place.is_dir():  # a rename cannot replace a folder with contents
            if _exchange(draft, place):
                return
            place.rename(scratch / _OLD / place.name)
        draft.replace(place)


@contextlib.contextmanager
def update(folder: Path, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """A folder to write files to. They join `folder`, and the `outdated` names leave it, as one.

    One rename decides. After it, whoever calls `complete` carries the rest out.
    """
    complete(folder)
    with _scratch(folder, folder) as scratch:
        yield scratch / _NEW
        for name in outdated:
            if not (scratch / _NEW / name).exists():
                (scratch / _OLD / name).parent.mkdir(exist_ok=True)
                (scratch / _OLD / name).touch()
        scratch.rename(folder / _INCOMING)
    complete(folder)


def complete(folder: Path) -> None:
    """Finish what `update` has decided, in this process or in one that was killed."""
    if not _is_own_folder(incoming := folder / _INCOMING):
        return
    _carry_out(incoming / _OLD, incoming / _NEW, folder)
    shutil.rmtree(incoming, ignore_errors=True)


def _carry_out(old: Path, new: Path, folder: Path) -> None:
    for path in [*old.glob("*"), *new.glob("*")]:
        target = folder / path.name
        if path.is_dir() and target.is_dir() and not (path.is_symlink() or target.is_symlink()):
            own, nothing = path, path / _INCOMING
            _carry_out(*((own, nothing) if path.parent == old else (nothing, own)), target)
            with contextlib.suppress(OSError):  # unless it still has files
                target.rmdir()
        elif path.parent == old:
            target.unlink(missing_ok=True)
        else:
            with contextlib.suppress(FileNotFoundError):  # a reader was quicker
                path.replace(target)


def current(folder: Path, name: str) -> Path:
    """Return where the file `name` is, also if a kill cut `update` short. This writes nothing."""
    new, old = (folder / _INCOMING / side / name for side in (_NEW, _OLD))
    is_pending = _is_own_folder(folder / _INCOMING) and (new.exists() or old.exists())
    return new if is_pending else folder / name


def _is_own_folder(scratch: Path) -> bool:
    """A folder that was received may hold links under our names. They are never followed."""
    paths = scratch, scratch / _NEW, scratch / _OLD
    return scratch.is_dir() and not any(path.is_symlink() for path in paths)


def remove(target: Path) -> None:
    """Delete a file or a folder in one step. After a kill, `tidy` removes what is left."""
    with _scratch(target.parent, target) as scratch:
        target.rename(scratch / _NEW / target.name)


def is_transient(path: Path) -> bool:
    """Whether `path` belongs to a write that is under way, or that was killed."""
    return any(part.startswith((_DRAFT, _INCOMING, LOCK)) for part in path.parts)


def tidy(parent: Path) -> None:
    """Remove the drafts that no living process is writing."""
    for lock in list(parent.glob(f"{_DRAFT}*.lock")):
        with contextlib.suppress(TimeoutError, PermissionError), locked(lock, wait=False):
            _discard(lock.with_suffix(""))


def reserve(file: BinaryIO, size: int) -> None:
    """Take `size` bytes of the disk now, where running out is an ordinary `OSError`."""
    for start in range(0, size, _BLOCK):
        file.write(bytes(min(_BLOCK, size - start)))
    file.flush()


@contextlib.contextmanager
def _scratch(parent: Path, target: Path) -> Iterator[Path]:
    """A hidden folder in `parent`. An error in it, such as a full disk, names `target`."""
    scratch = parent / f"{_DRAFT}{secrets.token_hex(4)}"
    parent.mkdir(parents=True, exist_ok=True)
    tidy(parent)
    try:
        with locked(parent / f"{scratch.name}.lock", wait=True):
            try:
                for side in _NEW, _OLD:
                    (scratch / side).mkdir(parents=True)
                yield scratch
            finally:
                _discard(scratch)
    except OSError as error:
        if error.errno and (error.filename is None or scratch.name in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(target)) from error
        raise


def _discard(scratch: Path) -> None:
    if not _is_own_folder(scratch):
        return
    for old in (scratch / _OLD).glob("*"):  # moved aside, and its successor never came
        if old.is_dir() and not (scratch.parent / old.name).exists():
            old.rename(scratch.parent / old.name)
    shutil.rmtree(scratch, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, if the system can. Python has no call for it."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    return swap is not None and swap(here, bytes(first), here, bytes(second), exchange) == 0
