"""`images.csv`: a row for each image."""

import csv
import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_gmpcaps.auditing.findings import Findings
from keras_gmpcaps.auditing.verdicts import Verdicts
from keras_gmpcaps.utils.text import as_text


def render(verdicts: Verdicts, findings: Findings) -> bytes:
    columns, text = _columns(verdicts, findings), io.StringIO()
    csv.writer(text).writerow(columns)
    # Quoted, since a spreadsheet may also divide at semicolons and tabs.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*columns.values(), strict=True))
    return text.getvalue().encode(errors="backslashreplace")  # a file's name need not be Unicode


def _columns(verdicts: Verdicts, findings: Findings) -> dict[str, Iterable[Any]]:
    files = [as_text(str(file)) for file in verdicts.files]
    names = np.array([as_text(name) for name in verdicts.names], object)
    originals = {copy.image: files[copy.original] for copy in findings.copies}
    indices, trained = range(len(files)), verdicts.trained
    return {
        "file": files,
        "label": names[verdicts.data.labels],
        "predicted": names[verdicts.predicted],
        "probability": _rounded(verdicts.probability),
        "prototype": verdicts.prototype.tolist(),
        "suspicion": _rounded(verdicts.suspicion),
        "likely_wrong": np.isin(indices, findings.suspects).astype(int).tolist(),
        "typicality": _rounded(verdicts.typicality),
        "split": verdicts.splits.tolist(),
        "trained_on": [""] * len(files) if trained is None else trained.astype(int).tolist(),
        "duplicate_of": [originals.get(index, "") for index in indices],
    }


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in values.tolist()]
