"""Finds files below a folder, however deep an archive unpacked them."""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from keras_gmpcaps.utils.errors import UserError

PICTURES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".pbm", ".pgm", ".ppm"),
}


def walk(folder: Path) -> list[Path]:
    """The files below `folder`, without hidden ones and those that operating systems add."""
    found: list[Path] = []
    for parent, inner, names in os.walk(folder, followlinks=True):
        above = {path.resolve() for path in (Path(parent), *Path(parent).parents)}
        inner[:] = [name for name in inner if Path(parent, name).resolve() not in above]  # loops
        found += filter(Path.is_file, (Path(parent, name) for name in names))
    return _visible(folder, found)


def subfolders(folder: Path) -> list[Path]:
    return _visible(folder, (path for path in folder.iterdir() if path.is_dir()))


def pictures(folder: Path) -> list[Path]:
    """The picture files below `folder`. Any others get a warning."""
    files = walk(folder)
    if others := [path for path in files if not is_picture(path)]:
        more = f", and {len(others) - 1:,} more" if others[1:] else ""
        warnings.warn(f"Passing over {others[0]}{more}: not named as a picture.", stacklevel=1)
    return list(filter(is_picture, files))


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURES


def find(folder: Path, name: str, advice: str) -> Path:
    """The one file below `folder` that is called `name`, in any letter case."""
    found = [path for path in walk(folder) if path.name.lower() == name]
    if not found:
        raise FileNotFoundError(f"{folder} has no {name}. {advice}")
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} could be meant. Pass the folder of one.")
    return found[0]


def _visible(folder: Path, paths: Iterable[Path]) -> list[Path]:
    """In the order that a file manager shows: 2 comes before 10."""

    def clutter(name: str) -> bool:
        return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")

    def order(path: Path) -> list[str]:
        return [re.sub("[0-9]+", lambda number: number[0].zfill(20), part) for part in path.parts]

    kept = (path for path in paths if not any(map(clutter, path.relative_to(folder).parts)))
    return sorted(sorted(kept), key=order)
