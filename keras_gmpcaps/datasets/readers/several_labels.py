"""A label file in which a picture can have several labels, or none."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import label_files, label_rows, sheets
from keras_gmpcaps.datasets.readers.label_rows import Example
from keras_gmpcaps.datasets.source import Source
from keras_gmpcaps.preprocessing import InputSpec, pages

_SEPARATORS = "[;,|]"


class SeveralLabels(label_files.LabelFile):
    """A cell lists labels with `;`, `,` or `|` between them, and a file may have several rows."""

    def _examples(self, known: Sequence[str]) -> list[Example]:
        found = label_rows.examples(sheets.read(self.path), self.path.parent, several=True)
        return [x._replace(label=name) for x in found for name in _names(x, known)]

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        data = super().read(spec, class_names, skip_bad)
        labels: dict[str, np.ndarray] = collections.defaultdict(
            lambda: np.zeros(len(class_names), int)
        )
        for example in self._labelled:
            for page in pages.of(example.path):
                labels[label_rows.identity(Path(page))][class_names.index(example.label)] = 1

        def relabelled(split: Split) -> Any:
            files = () if split.files is None else split.files
            own = np.array([labels[label_rows.identity(Path(file))] for file in files])
            return dataclasses.replace(split, labels=own) if split else split

        return dataclasses.replace(data, **{k: relabelled(x) for k, x in data.splits().items()})


def _names(example: Example, known: Sequence[str]) -> list[str]:
    if example.problem or example.label in known:
        return [example.label]
    return [x for name in re.split(_SEPARATORS, example.label) if (x := name.strip())] or [""]


def open_several(data: Any, _: str | None, known: Sequence[str]) -> Source | None:
    return SeveralLabels(data, known) if label_files.is_label_file(data) else None
