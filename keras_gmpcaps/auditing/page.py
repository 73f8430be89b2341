"""`index.html`: chooses the pictures, and fills in the template."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from keras_gmpcaps.auditing import copies, thumbnails
from keras_gmpcaps.auditing.findings import ODDS, Findings, Kind, Tally
from keras_gmpcaps.auditing.verdicts import Verdicts

# The most of each that the page shows. The table has them all.
_KINDS, _SUSPECTS, _COPIES = 24, 180, 60
_ROW, _SHORTEST_ROW, _IN_ROWS = 6, 2, 6000  # pictures in a kind's row, and in all such rows


class About(NamedTuple):
    """What the page says beside the findings. `terms` are those of a published data set."""

    model: str
    data: str
    terms: str | None = None
    skipped: Sequence[Mapping[str, str]] = ()


class Rows(NamedTuple):
    """A kind's most and least typical images. None is in both."""

    typical: list[int]
    unusual: list[int]

    @classmethod
    def of(cls, kind: Kind, length: int) -> "Rows":
        members = kind.members.tolist()
        typical = min(length, (len(members) + 1) // 2)
        return cls(members[:typical], members[typical:][::-1][:length])


def render(verdicts: Verdicts, findings: Findings, about: About, signature: str) -> bytes:
    rows, shown = _rows(findings), _shortened(findings)
    addresses = thumbnails.encode(verdicts.data.images, _pictures(shown, rows))
    text = _template().render(
        signature=signature,
        about=about,
        names=verdicts.names,
        found=findings,
        shown=shown,
        rows=rows,
        picture=lambda index: _facts(verdicts, index) | {"address": addresses[index]},
        odds=ODDS,
        **_totals(verdicts),
    )
    return text.encode(errors="backslashreplace")  # a file's name need not be Unicode


def percent(share: float) -> str:
    """It is 0% or 100% only if the share is."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _rows(findings: Findings) -> dict[Kind, Rows]:
    kinds = [kind for each in findings.classes for kind in each.kinds]
    length = min(max(_IN_ROWS // (2 * len(kinds)), _SHORTEST_ROW), _ROW)
    return {kind: Rows.of(kind, length) for kind in kinds}


def _shortened(findings: Findings) -> Findings:
    return findings._replace(
        rare=findings.rare[:_KINDS],
        often_wrong=findings.often_wrong[:_KINDS],
        suspects=findings.suspects[:_SUSPECTS],
        copies=findings.copies[:_COPIES],
    )


def _pictures(shown: Findings, rows: Mapping[Kind, Rows]) -> list[int]:
    return [
        *(index for kind in (*shown.rare, *shown.often_wrong) for index in rows[kind].typical),
        *shown.suspects.tolist(),
        *(index for copy in shown.copies for index in (copy.image, copy.original)),
        *(index for row in rows.values() for index in (*row.typical, *row.unusual)),
    ]


def _facts(verdicts: Verdicts, index: int) -> dict[str, Any]:
    return {
        "file": str(verdicts.files[index]),
        "label": verdicts.names[verdicts.data.labels[index]],
        "predicted": verdicts.names[verdicts.predicted[index]],
        "is_wrong": verdicts.wrong[index],
        "probability": verdicts.probability[index],
        "prototype": verdicts.prototype[index],
        "suspicion": verdicts.suspicion[index],
        "split": verdicts.splits[index],
        "trained": None if verdicts.trained is None else verdicts.trained[index],
    }


def _totals(verdicts: Verdicts) -> dict[str, Any]:
    wrong, trained = verdicts.wrong, verdicts.trained
    splits = {name: verdicts.splits == name for name in dict.fromkeys(verdicts.splits.tolist())}
    return {
        "total": Tally.of(wrong),
        "unseen": Tally.of(wrong[verdicts.unseen]),
        "trained": None if trained is None else Tally.of(wrong[trained]),
        "splits": [
            (name, Tally.of(wrong[own]), None if trained is None else np.sum(trained[own]))
            for name, own in splits.items()
        ],
        "is_divided": copies.is_divided(verdicts),
        "has_prototypes": max(verdicts.counts) > 1,
    }


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "counted": counted, "number": "{:,}".format}
    return environment.get_template("page.html")
