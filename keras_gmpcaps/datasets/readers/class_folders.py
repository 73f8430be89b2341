"""A user's own pictures: a folder for each class, with or without `train/` and `test/` above."""

from collections.abc import Sequence
from pathlib import Path

from keras_gmpcaps.datasets.arrays import Dataset
from keras_gmpcaps.datasets.readers import layouts
from keras_gmpcaps.datasets.readers.folders import Tree
from keras_gmpcaps.datasets.source import Source, check_skipped, read_files
from keras_gmpcaps.images import InputSpec, reading
from keras_gmpcaps.utils.errors import UserError


class ClassFolders(Source):
    """Pictures in class folders. The model's `known` classes settle an unclear layout."""

    def __init__(self, tree: Tree, known: Sequence[str] = ()) -> None:
        self.tree, self.path = tree, tree.folder
        self.layout = layouts.find_layout(tree, known)
        self.class_names = tuple(sorted(set().union(*self.layout)))

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        if not self.layout.train:
            raise UserError(f"{self.path} has no training pictures, only validation or test ones.")
        if len(found := self.names_to_learn()) < 2:
            raise UserError(f"{self.path} has one class to learn. It needs two or more.")
        return known if set(found) == set(known) else tuple(found)

    def names_to_learn(self) -> list[str]:
        """Return the classes that have training pictures, and refuse one that has too few."""
        return self.layout.names_to_learn()

    def white_level(self, spec: InputSpec) -> float | None:
        files = (path for paths in self.layout.train.values() for path in paths)
        return reading.white_level(files, spec)

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        labels = {name: label for label, name in enumerate(class_names)}
        for name, files in (item for classes in self.layout for item in classes.items()):
            if name not in labels:
                raise UserError(
                    f"{files[0]} is of the class {name!r}, which the model is not trained on."
                )
        splits = {
            split: [(path, labels[name]) for name, paths in classes.items() for path in paths]
            for split, classes in self.layout._asdict().items()
        }
        return check_skipped(read_files(splits, spec), skip_bad)


def open_new_classes(data: str | Path, scans: bool = False) -> Source:
    """Open a folder or label file of classes to enrol. Its `class_names` are those to learn."""
    from keras_gmpcaps.datasets import open_source  # which imports this module

    source = open_source(data, scans=scans)
    if not (isinstance(source, ClassFolders) and source.layout.train):
        raise UserError(f"{data} must be a folder with a folder of pictures for each new class.")
    if only := layouts.wrapper(source.tree):
        raise UserError(
            f"{only} could be one class, or a folder of classes. Move the class's pictures out of "
            "its subfolders, or pass that folder as --data."
        )
    source.class_names = tuple(source.names_to_learn())
    return source
