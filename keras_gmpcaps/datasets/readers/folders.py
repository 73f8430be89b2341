"""Finds files below a folder, however deep an archive unpacked them."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from keras_gmpcaps.utils.errors import UserError

PICTURES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".heic", ".heif", ".hif", ".avif", ".pbm", ".pgm", ".ppm"),
}

# A lost link has only its name to say what it was, and a dot is no proof of a file: "J. Doe".
_DOCUMENTS = {
    *(".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".log", ".html", ".pdf"),
    *(".doc", ".docx", ".xls", ".xlsx", ".zip", ".tar", ".gz", ".tgz", ".npy", ".npz", ".mat"),
    *(".py", ".ipynb"),
}
_CLUTTER = {
    *("__macosx", "icon\r", "network trash folder", "temporary items"),  # macOS
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("@eadir", "@tmp", "#recycle", "#snapshot"),  # Synology
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
    *("lost+found", "__pycache__"),
}


@dataclass(eq=False)
class Folder:
    """One folder's own entries, as they were listed."""

    path: Path
    folders: list["Folder"] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    lost: dict[Path, str] = field(default_factory=dict)  # what may be pictures, and why it is lost
    has_scans: bool = False  # its PDFs are pictures too

    @property
    def name(self) -> str:
        """Its name in composed form, because macOS stores é as e and an accent."""
        name = os.fsencode(self.path.name).decode(errors="backslashreplace")
        return unicodedata.normalize("NFC", name)

    def descend(self) -> Iterator["Folder"]:
        """Yield this folder, and all below it."""
        yield self
        for inner in self.folders:
            yield from inner.descend()

    def pictures(self) -> list[Path]:
        """Return the pictures among its own files."""
        suffixes = PICTURES | {".pdf"} if self.has_scans else PICTURES
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def walk(self) -> list[Path]:
        """Return the files at any depth, with the lost entries."""
        found = (path for folder in self.descend() for path in (*folder.files, *folder.lost))
        return sorted(found, key=order)

    def partition(self) -> tuple[list[Path], list[Path]]:
        """Return the pictures at any depth, and the other files.

        A lost entry counts as a picture, so that reading it names it as a bad file.
        """
        wanted = {path for folder in self.descend() for path in (*folder.pictures(), *folder.lost)}
        files = self.walk()
        return [x for x in files if x in wanted], [x for x in files if x not in wanted]


class Tree:
    """A folder, listed from disk once, without hidden files and those that systems add.

    Attributes:
        folder: Its path.
        root: Its entries, folder by folder.
        files: The files at any depth, in the order that a file manager shows. Links whose targets
            are gone and folders that cannot be listed are among them.
    """

    def __init__(self, folder: Path, scans: bool = False) -> None:
        """With `scans`, PDFs are pictures in the innermost folders. Higher up they are notes."""
        self.folder = folder
        try:
            self.root = _list(folder, {path.resolve() for path in (folder, *folder.parents)})
        except (FileNotFoundError, NotADirectoryError):
            self.root = Folder(folder)  # each reader says what it looked for
        except OSError as error:
            raise UserError(f"Cannot read {folder}: {_reason(folder, error)}.") from error
        self.files = self.root.walk()
        for inner in self.root.descend():
            inner.has_scans = scans and inner is not self.root and not inner.folders


def pictures(folder: Path, pdfs: bool = False) -> list[Path]:
    """Return the picture files below `folder`, and the lost entries. Any others get a warning."""
    root = Tree(folder).root
    for inner in root.descend():
        inner.has_scans = pdfs
    kept, others = root.partition()
    warn_of_others(others)
    return kept


def warn_of_others(others: list[Path]) -> None:
    """Give one warning for all files that are passed over."""
    if others:
        more = f", and {len(others) - 1:,} more" if others[1:] else ""
        warnings.warn(f"Passing over {others[0]}{more}: not named as a picture.", stacklevel=1)


def find(folder: Path, name: str, advice: str) -> Path:
    """Return the one file below `folder` that is called `name`, in any letter case."""
    found = [path for path in Tree(folder).files if path.name.lower() == name]
    found = list(filter(os.path.isfile, found)) or found  # a lost link is no rival
    if not found:
        raise FileNotFoundError(f"{folder} has no {name}. {advice}")
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} could be meant. Pass the folder of one.")
    return found[0]


def _list(path: Path, above: set[Path]) -> Folder:
    """`above` holds the real paths of this folder and its parents, to which a link would loop."""
    folder = Folder(path)
    with os.scandir(path) as entries:
        kept = [x for x in entries if not (x.name.startswith(".") or x.name.lower() in _CLUTTER)]
    for entry in sorted(kept, key=lambda entry: order(Path(entry.name))):
        inner = path / entry.name
        try:
            if entry.is_file():
                folder.files.append(inner)
            elif not entry.is_dir():
                entry.stat()  # fails for a lost link; a pipe or a device is left out
            elif (real := inner.resolve()) not in above:
                folder.folders.append(_list(inner, above | {real}))
        except OSError as error:
            if inner.suffix.lower() in _DOCUMENTS:
                folder.files.append(inner)
            else:
                folder.lost[inner] = _reason(inner, error)
    return folder


def _reason(path: Path, error: OSError) -> str:
    if isinstance(error, FileNotFoundError) and path.is_symlink():
        return f"it is a link to {path.readlink()}, which is gone"
    return error.strerror or str(error)


def order(path: Path) -> tuple[list[str], Path]:
    """Return a file manager's sort key: 2 comes before 10. Stored sweeps depend on this order."""
    return [re.sub("[0-9]+", lambda number: number[0].zfill(20), part) for part in path.parts], path
