"""A folder's `manifest.json` lists the files that we wrote there. No other file is ever replaced.

Whatever writes to a user's folder calls `claim` first, and then writes through `publish`.
"""

import contextlib
import fnmatch
import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from keras_gmpcaps.store import migration
from keras_gmpcaps.utils import files

MANIFEST = "manifest.json"
_HEADER = {"generator": "keras-gmpcaps", "format_version": 2}


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def ours(folder: Path, names: Iterable[str], even_if_changed: Collection[str] = ()) -> list[str]:
    """Return those of `names` that we wrote, and that nobody has changed since."""
    listed = _listed(folder) or {}
    return [
        name
        for name in names
        if name in listed
        and (path := folder / name).is_file()
        and (name in even_if_changed or listed[name] == sha256(path))
    ]


def changed(folder: Path) -> list[Path]:
    """Return the files that we wrote, and that are missing or have been changed since."""
    listed = _listed(folder) or {}
    return [folder / name for name in sorted(listed.keys() - set(ours(folder, listed)))]


def claim(
    folder: Path,
    names: Iterable[str],
    overwrite: bool,
    what: str,
    even_if_changed: Collection[str] = (),
    only: Collection[str] = ("*",),
) -> list[str]:
    """Refuse, unless every file at or below `names` may be replaced or deleted. Return those.

    Args:
        folder: Where the manifest is.
        names: The files and folders that are about to be written or removed; "." for all.
        overwrite: Whether our own may be.
        what: What our files are together, such as "a model".
        even_if_changed: Files that stay ours when they are edited or damaged.
        only: Patterns for the files that `what` can have. Our other files are in the way too.
    """
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Give the name of a folder.")
    files.complete(folder)
    files.tidy(folder)
    present = [file for name in names for file in _files(folder, name) if file != MANIFEST]
    others = sorted(set(present).difference(ours(folder, present, even_if_changed)))
    others += [name for name in names if name != "." and _is_empty_folder(folder / name)]
    if others := others + [MANIFEST] * (_listed(folder) is None):
        more = f" (and {len(others) - 1:,} more)" if others[1:] else ""
        raise FileExistsError(
            f"{folder / others[0]}{more} is in the way: gmpcaps did not write it, or it has been "
            "changed since. Move it away, or write elsewhere."
        )
    for name in present:
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in only):
            raise FileExistsError(
                f"{folder / name} is in the way: it is no part of {what}. Write elsewhere."
            )
    if present and not overwrite:
        raise FileExistsError(
            f"{folder} already holds {what}. Choose another folder, or pass --overwrite "
            "(overwrite=True) to replace it."
        )
    return present


@contextlib.contextmanager
def publish(folder: Path, outdated: Collection[str] = ()) -> Iterator[Path]:
    """Yield a folder to write files to. They join `folder`, and the `outdated` leave it, as one."""
    with files.update(folder, outdated) as draft:
        yield draft
        kept = {name: x for name, x in (_listed(folder) or {}).items() if name not in outdated}
        write(draft, kept)


def write(draft: Path, earlier: dict[str, str] | None = None) -> None:
    """Give a folder that only we have written to its manifest."""
    listed = (earlier or {}) | {name: sha256(draft / name) for name in _files(draft, ".")}
    text = json.dumps(_HEADER | {"files": dict(sorted(listed.items()))}, indent=2)
    (draft / MANIFEST).write_text(text + "\n")


def _listed(folder: Path) -> dict[str, str] | None:
    """Return each of our files' hash, or None if another program's manifest is there."""
    if not (path := files.current(folder, MANIFEST)).exists():
        return {name: sha256(folder / name) for name in migration.files_of(folder)}
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        if (stored := json.loads(path.read_bytes()))["generator"] == _HEADER["generator"]:
            return dict(stored["files"])
    return None


def _files(folder: Path, name: str) -> list[str]:
    """Return the files and links at or below `name`, relative to `folder`."""
    target = folder / name
    paths = sorted(target.rglob("*")) if target.is_dir() else [target]
    found = (x.relative_to(folder) for x in paths if x.is_symlink() or x.is_file())
    return [path.as_posix() for path in found if not files.is_transient(path)]


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())
