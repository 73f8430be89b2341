"""`images.csv`: a row for each picture. It can be read back as a label file."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from keras_gmpcaps.auditing.report import Report
from keras_gmpcaps.utils.text import as_text


def render(report: Report, paths: Sequence[str]) -> bytes:
    """Return the table. `paths` lead to the pictures from its own folder."""
    files, data, findings = list(map(as_text, paths)), report.examples.data, report.findings
    names = np.array([as_text(name) for name in report.names], object)
    originals = {
        copy: files[x.members[0]] for x in report.groups for copy in x.members[1:].tolist()
    }
    trained = [""] * len(files) if report.trained is None else (1 * report.trained).tolist()
    columns = {
        "file": files,
        "label": names[data.labels],
        "predicted": names[report.predicted],
        "probability": _rounded(report.probe.probabilities.max(axis=1)),
        "prototype": report.prototypes.tolist(),
        "suspicion": _rounded(findings["labels"].scores),
        "likely_wrong": findings["labels"].flags.astype(int).tolist(),
        "typicality": _rounded(report.typicality),
        "split": report.splits.tolist(),
        "trained_on": trained,
        "duplicate_of": [originals.get(index, "") for index in range(len(files))],
        "outlier": findings["outliers"].flags.astype(int).tolist(),
        "quality": np.where(findings["quality"].flags, report.faults, "").tolist(),
        "look": report.looks.tolist(),
        "minority": findings["shortcuts"].flags.astype(int).tolist(),
    }
    for name, column in ("group", data.groups), ("kind", data.kinds):
        columns |= {} if column is None else {name: [as_text(str(x)) for x in column]}
    text = io.StringIO()
    csv.writer(text).writerow(columns)
    # Quoted, since a spreadsheet may also divide at semicolons and tabs.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*columns.values(), strict=True))
    return text.getvalue().encode(errors="backslashreplace")  # a file's name need not be Unicode


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in values.tolist()]
