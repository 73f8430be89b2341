"""Users' text stays text, on a terminal and in a spreadsheet."""

import re


def visible(text: str) -> str:
    """`text` on one line, with no character that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # also in their wide forms
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?")


def as_text(cell: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell) else cell


def from_text(cell: str) -> str:
    """Without the apostrophe of `as_text`. Any other belongs to the text."""
    return cell[1:] if as_text(cell[1:]) == cell else cell
