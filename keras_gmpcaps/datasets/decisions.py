"""What a reviewer decided about pictures, and how each decision finds its picture again."""

import csv
import hashlib
import io
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_gmpcaps.images import pages
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.text import from_text

ACTIONS = "keep", "relabel", "drop"


class Decision(NamedTuple):
    """A row of a decisions file.

    Attributes:
        file: The picture's name, as `name_of` gives it; `train/17` for an image of an array.
        sha256: Of its file, to find it if it has moved. It may be empty.
        action: One of `ACTIONS`, or empty in a row that only names the picture's kind.
        label: The right one, for "relabel". Several have `;` between them.
        kind: The name of its subclass, or empty.
    """

    file: str
    sha256: str = ""
    action: str = ""
    label: str = ""
    kind: str = ""


def name_of(file: str | Path, root: Path | None) -> str:
    """Return a picture's path from `root`, with `/` on every system. A page keeps its `#2`."""
    path = Path(file)
    if root is not None and path.absolute().is_relative_to(root.absolute()):
        path = path.absolute().relative_to(root.absolute())
    return unicodedata.normalize("NFC", path.as_posix())


def sha256(file: str | Path) -> str:
    """Return the hash of a picture's file, which its pages share. An unreadable one has none."""
    try:
        with pages.located(file)[0].open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError:
        return ""


def read(path: str | Path) -> tuple[Decision, ...]:
    """Return the rows of a decisions file, as the audit's page or a spreadsheet saved it."""
    try:
        text = Path(path).expanduser().read_bytes().decode("utf-8-sig")
        heading = text.lstrip().partition("\n")[0]
        lines = io.StringIO(text, newline="")
        table = csv.reader(lines, delimiter=max(",;\t", key=heading.count), strict=True)
        rows = {n: [from_text(x.strip()) for x in row] for n, row in enumerate(table, 1)}
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f'{path} cannot be read ({error}): save it as "CSV UTF-8".') from error
    (_, header), *body = [x for x in rows.items() if any(x[1])] or [(0, [])]
    header = [name.lower() for name in header]
    if not {"file", "action"} <= {*header}:
        columns = ", ".join(Decision._fields)
        raise UserError(f"{path} is not a decisions file, which has the columns {columns}.")
    return tuple(_parse(header, cells, f"Row {number} of {path}") for number, cells in body)


def match(
    decisions: Iterable[Decision], names: Sequence[str], hash_of: Callable[[int], str]
) -> dict[int, Decision]:
    """Return the last decision on each picture that has one, by its place in `names`.

    A decision goes to the picture of its name, unless that has changed. Then it goes to the only
    other picture with its hash. One that finds none gets a warning, unless it was to drop it.
    """
    places, found, lost = {name: n for n, name in enumerate(names)}, dict[int, Decision](), []
    for decision in {x.file: x for x in decisions}.values():
        place = places.get(decision.file)
        if place is not None and (not decision.sha256 or hash_of(place) in ("", decision.sha256)):
            found[place] = decision
        else:
            lost.append(decision)
    unclaimed: dict[tuple[str, str], list[int]] = {}
    for place in range(len(names)) if any(x.sha256 for x in lost) else ():
        if place not in found:
            unclaimed.setdefault((hash_of(place), _page(names[place])), []).append(place)
    # A copy that was dropped may have been deleted, which says nothing about the one that is left.
    hashes = [x.sha256 for x in (*found.values(), *lost) if x.action != "drop"]
    missing = []
    for decision in lost:
        same = unclaimed.get((decision.sha256, _page(decision.file)), []) if decision.sha256 else []
        if decision.action == "drop" and decision.sha256 in hashes:
            continue
        if len(same) == 1 and same[0] not in found:
            found[same[0]] = decision
        elif decision.action != "drop":
            missing.append(decision.file)
    if missing and not found:
        raise UserError(
            f"None of the decisions is about this data: it has no picture {missing[0]!r}. Give the "
            "--data that was audited."
        )
    if missing:
        warnings.warn(
            f"Decisions on pictures that are gone or have changed are left out: {len(missing):,}, "
            f"such as {missing[0]!r}.",
            stacklevel=1,
        )
    return found


def _parse(header: list[str], cells: list[str], place: str) -> Decision:
    named = dict(zip(header, cells, strict=False))
    row = Decision(*(unicodedata.normalize("NFC", named.get(x, "")) for x in Decision._fields))
    row = row._replace(
        file=row.file.replace("\\", "/"), sha256=row.sha256.lower(), action=row.action.lower()
    )
    if any(cells[len(header) :]):
        raise UserError(f"{place} has more cells than the header. Quote a cell that holds a comma.")
    if not row.file:
        raise UserError(f"{place} names no file.")
    if row.action and row.action not in ACTIONS:
        raise UserError(f"{place} has the action {row.action!r}, and not keep, relabel or drop.")
    if row.action == "relabel" and not row.label:
        raise UserError(f"{place} relabels {row.file}, but has no label.")
    return row


def _page(name: str) -> str:
    _, mark, number = name.rpartition("#")
    return number if mark and number.isdigit() else ""
