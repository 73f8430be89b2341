"""Finds a data set's files, however deep its archive unpacked them."""

from pathlib import Path


def walk(folder: Path) -> list[Path]:
    """The files below `folder`, without hidden ones and the twins that macOS adds to archives."""
    return sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        and path.is_file()
    )


def find(folder: Path, name: str, advice: str) -> Path:
    """The one file below `folder` that is called `name`, in any letter case."""
    found = [path for path in walk(folder) if path.name.lower() == name]
    if not found:
        raise FileNotFoundError(f"{folder} has no {name}. {advice}")
    if len(found) > 1:
        raise ValueError(f"Both {found[0]} and {found[1]} could be meant. Pass the folder of one.")
    return found[0]
