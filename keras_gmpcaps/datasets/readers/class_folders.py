"""A user's own pictures: a folder for each class, with or without `train/` and `test/` above."""

from collections.abc import Sequence
from typing import Any

from keras_gmpcaps.datasets.arrays import Dataset
from keras_gmpcaps.datasets.readers import layouts, picture_files
from keras_gmpcaps.datasets.readers.folders import Tree
from keras_gmpcaps.datasets.source import Source
from keras_gmpcaps.images import InputSpec, reading
from keras_gmpcaps.utils.errors import UserError


class ClassFolders(Source):
    """`known` are the classes that the model has already, which settle an unclear layout."""

    def __init__(self, tree: Tree, known: Sequence[str] = ()) -> None:
        self.tree, self.path = tree, tree.folder
        self.layout = layouts.survey(tree, known)
        self.class_names = tuple(sorted(self.layout.train | self.layout.test))

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        if len(found := self.layout.names_to_learn()) < 2:
            raise UserError(f"{self.path} has one class to learn or none. It needs two or more.")
        return known if set(found) == set(known) else tuple(found)

    def white_level(self, spec: InputSpec) -> float | None:
        files = (path for paths in self.layout.train.values() for path in paths)
        return reading.white_level(files, spec)

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        labels = {name: label for label, name in enumerate(class_names)}
        for name, files in (*self.layout.train.items(), *self.layout.test.items()):
            if name not in labels:
                raise UserError(
                    f"{files[0]} is of the class {name!r}, which the model is not trained on."
                )
        splits = {
            role: [(path, labels[name]) for name, paths in classes.items() for path in paths]
            for role, classes in self.layout._asdict().items()
        }
        return picture_files.read(splits, spec, skip_bad)


def open_folder(data: Any, name: str | None, known: Sequence[str]) -> Source | None:
    return ClassFolders(data, known) if isinstance(data, Tree) else None
