"""We write only over what we wrote. Every command that writes asks `claim` first."""

from collections.abc import Callable, Iterable
from pathlib import Path

from PIL import Image

from keras_gmpcaps.utils.files import is_transient

SIGNATURE = "keras-gmpcaps"  # the `Software` of the PNG files that we draw


def claim(
    targets: Iterable[Path],
    is_ours: Callable[[Path], bool],
    overwrite: bool,
    what: str,
    objection: str = "gmpcaps cannot tell that it wrote that",
) -> None:
    """Refuse, unless every file at or below `targets` may be replaced or deleted.

    Args:
        targets: The files and folders that are about to be written or removed.
        is_ours: Whether a file is one that this command writes. No other is ever replaced.
        overwrite: Whether ours may be.
        what: What our files are together, such as "a model".
        objection: Why another file is kept.
    """
    present = [(target, file) for target in targets for file in _files(target)]
    if others := [file for _, file in present if not is_ours(file)]:
        more = f" (and {len(others) - 1:,} more)" if others[1:] else ""
        raise FileExistsError(
            f"{others[0]}{more} is in the way, and {objection}. Move it away, or write elsewhere."
        )
    if present and not overwrite:
        target = present[0][0]
        raise FileExistsError(
            f"{target if target.is_dir() else target.parent} already holds {what}. Choose another "
            "folder, or pass --overwrite (overwrite=True) to replace it."
        )


def spare(given: object, target: Path) -> None:
    """Refuse to write `target` if it is the file that was `given` as an input, even one of ours."""
    path = Path(given).expanduser() if isinstance(given, str | Path) else None
    if path and path.resolve() == target.expanduser().resolve():
        raise FileExistsError(f"{target} is an input, and would be replaced. Write elsewhere.")


def is_our_picture(path: Path, vouched: bool = False) -> bool:
    """Format 1 signed no picture. Matplotlib's counts if another file has `vouched` for it."""
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            software = picture.info.get("Software", "")
    except (OSError, Image.DecompressionBombError):
        return False
    return software == SIGNATURE or (vouched and software.startswith("Matplotlib"))


def _files(target: Path) -> list[Path]:
    if not target.is_dir():
        return [target] if target.exists() or target.is_symlink() else []
    below = (path for path in sorted(target.rglob("*")) if path.is_symlink() or not path.is_dir())
    return [path for path in below if not is_transient(path.relative_to(target))]
