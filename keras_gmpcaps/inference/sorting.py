"""Copies pictures into a folder for each answer. No file is moved, changed or replaced."""

import filecmp
import itertools
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keras_gmpcaps.images import pages
from keras_gmpcaps.tasks.base import Prediction
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError

_REFUSED, _NO_LABEL = "_unknown", "_no_label"
# What cannot be in a folder's name on some system, and what would hide the folder or leave it.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)$)', re.I)
_LONGEST = 200  # bytes of a name


def sort_into(
    folder: Path, rows: Iterable[Prediction], class_names: Sequence[str], inboxes: Sequence[str]
) -> Iterator[Prediction]:
    """Yield `rows`, and copy each one's file into the folder of its label on the way.

    A file whose pages or labels differ goes into each of their folders. A bad file goes nowhere.
    """
    folder = folder.expanduser()
    for inbox in (x for x in map(Path, inboxes) if folder.resolve().is_relative_to(x.resolve())):
        raise UserError(f"{folder} is inside {inbox}. Choose a --sort-into elsewhere.")
    places = _folder_names(class_names)
    for row in rows:
        if "error" not in row and row["file"]:
            labels = row.get("labels", [row["label"]])
            for name in [_REFUSED if x is None else places[x] for x in labels] or [_NO_LABEL]:
                _copy(pages.located(row["file"])[0], folder / name)
        yield row


def _folder_names(class_names: Sequence[str]) -> dict[str, str]:
    """Return a name for each class that is safe, and its own even where case is ignored."""
    names, taken = {}, {_REFUSED, _NO_LABEL}
    for label in sorted(class_names, key=lambda label: bool(_UNSAFE.search(label))):
        safe = _UNSAFE.sub("_", label.encode()[:_LONGEST].decode(errors="ignore")) or "_"
        names[label] = next(x for x in _numbered(safe) if x.casefold() not in taken)
        taken.add(names[label].casefold())
    return names


def _copy(source: Path, folder: Path) -> None:
    """Copy under a free name, unless the same file is there already."""
    for target in (folder / (stem + source.suffix) for stem in _numbered(source.stem)):
        if target.is_file() and filecmp.cmp(source, target, shallow=False):
            return
        if not (target.exists() or target.is_symlink()):
            with files.atomic(target) as draft:
                shutil.copy2(source, draft)
            return


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
