"""Folders of empty files, for the tests of layouts."""

from keras_gmpcaps.datasets.readers import folders, layouts


def make(folder, paths):
    """A path that ends in a slash gets three pictures, and one that ends in ! is a lost link."""
    for path in paths.split() if isinstance(paths, str) else paths:
        for name in [f"{path}{n}.PNG" for n in range(3)] if path.endswith("/") else [path]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith("!"):
                (folder / name[:-1]).symlink_to("nowhere")
            else:
                (folder / name).touch()
    return folder


def survey(folder, known=()):
    return layouts.ClassFolders(folders.list_folder(folder), known)


def classes(source, split="train"):
    """The files of each class in a split."""
    found = {}
    for row in (row for row in source.rows if row.split == split):
        found.setdefault(row.labels[0], []).append(row.path)
    return found
