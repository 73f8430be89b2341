"""Lists the files below a folder, and tells the pictures from the rest."""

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
    """A folder's own entries, without hidden files and those that systems add."""

    path: Path
    folders: list["Folder"] = field(default_factory=list)
    pictures: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    lost: dict[Path, str] = field(default_factory=dict)  # dead links, locked folders, and why

    @property
    def name(self) -> str:
        """Its name in composed form, because macOS stores é as e and an accent."""
        name = os.fsencode(self.path.name).decode(errors="backslashreplace")
        return unicodedata.normalize("NFC", name)

    @property
    def has_only_folders(self) -> bool:
        return bool(self.folders) and not self.pictures

    def descend(self) -> Iterator["Folder"]:
        """Yield this folder, and all below it."""
        yield self
        for inner in self.folders:
            yield from inner.descend()

    def all_pictures(self) -> list[Path]:
        """Return the pictures at any depth, and the lost entries, which will be bad files."""
        return sorted((x for f in self.descend() for x in (*f.pictures, *f.lost)), key=order)

    def all_others(self) -> list[Path]:
        """Return the files at any depth that are not named as pictures."""
        return sorted((x for folder in self.descend() for x in folder.others), key=order)

    def all_files(self) -> list[Path]:
        return self.all_pictures() + self.all_others()


def list_folder(path: Path, scans: bool = False) -> Folder:
    """List `path` at every depth. With `scans`, PDFs in its innermost folders are pictures."""
    try:
        root = _list(path, {x.resolve() for x in (path, *path.parents)})
    except OSError as error:
        raise UserError(f"Cannot read {path}: {_reason(path, error)}.") from error
    for folder in root.descend():
        if scans and folder is not root and not folder.folders:  # higher up they are notes
            _take_pdfs(folder)
    return root


def pictures(path: Path, pdfs: bool = False) -> list[Path]:
    """Return the picture files below `path`, and the lost entries. Any others get a warning."""
    root = list_folder(path)
    for folder in root.descend() if pdfs else ():
        _take_pdfs(folder)
    warn_of_others(root.all_others())
    return root.all_pictures()


def warn_of_others(others: list[Path]) -> None:
    """Give one warning for all files that are passed over."""
    if others:
        more = f", and {len(others) - 1:,} more" if others[1:] else ""
        warnings.warn(f"Passing over {others[0]}{more}: not named as a picture.", stacklevel=1)


def order(path: Path) -> tuple[list[str], Path]:
    """Return a file manager's sort key: 2 comes before 10. Stored sweeps depend on this order."""
    return [re.sub("[0-9]+", lambda number: number[0].zfill(20), part) for part in path.parts], path


def _list(path: Path, above: set[Path]) -> Folder:
    """`above` holds the real paths of this folder and its parents, to which a link would loop."""
    folder = Folder(path)
    with os.scandir(path) as entries:
        kept = [x for x in entries if not (x.name.startswith(".") or x.name.lower() in _CLUTTER)]
    for entry in sorted(kept, key=lambda entry: order(Path(entry.name))):
        inner = path / entry.name
        try:
            if entry.is_file():
                files = folder.pictures if inner.suffix.lower() in PICTURES else folder.others
                files.append(inner)
            elif not entry.is_dir():
                entry.stat()  # fails for a lost link; a pipe or a device is left out
            elif (real := inner.resolve()) not in above:
                folder.folders.append(_list(inner, above | {real}))
        except OSError as error:
            if inner.suffix.lower() in _DOCUMENTS:
                folder.others.append(inner)
            else:
                folder.lost[inner] = _reason(inner, error)
    return folder


def _take_pdfs(folder: Folder) -> None:
    folder.pictures += [path for path in folder.others if path.suffix.lower() == ".pdf"]
    folder.others = [path for path in folder.others if path.suffix.lower() != ".pdf"]


def _reason(path: Path, error: OSError) -> str:
    if isinstance(error, FileNotFoundError) and path.is_symlink():
        return f"it is a link to {path.readlink()}, which is gone"
    return error.strerror or str(error)
