"""The genuine signatures of CEDAR, MCYT-75 and UTSig, as their publishers lay them out."""

import re
from pathlib import Path
from typing import NamedTuple

from keras_gmpcaps.datasets.readers.folders import Tree
from keras_gmpcaps.utils.errors import UserError


class Corpus(NamedTuple):
    title: str
    writers: int
    per_writer: int
    pattern: str  # the end of a genuine scan's path, in lower case: its writer, then its number
    layout: str
    terms: str


CORPORA = {
    "cedar": Corpus(
        "CEDAR",
        55,
        24,
        r"/original_(\d+)_(\d+)\.png",
        "signatures/full_org/original_1_1.png",
        "CEDAR signatures, by Kalera, Srihari and Xu (University at Buffalo): the data states no "
        "licence, and shows real people's signatures.",
    ),
    "mcyt": Corpus(
        "MCYT-75",
        75,
        15,
        r"/(\d{4})v\D*(\d+)[^/]*\.bmp",
        "MCYToffline75original/0002/0002v00.bmp",
        "MCYT-75 offline signatures (Universidad Autónoma de Madrid): restricted; real people's "
        "signatures.",
    ),
    "utsig": Corpus(
        "UTSig",
        115,
        27,
        r"/genuine/(\d+)/(\d+)\.tiff?|/c(\d+)g(\d+)\.png",
        "Genuine/1/1.tif or C001G01.PNG",
        "UTSig (University of Tehran): on its publishers' terms; real people's signatures.",
    ),
}


def advice(name: str) -> str:
    corpus = CORPORA[name]
    return (
        f"Obtain the {corpus.title} signatures from their publishers, unpack them, and pass --data "
        f"with the folder. It should hold files such as {corpus.layout}."
    )


def files(name: str, tree: Tree) -> tuple[list[Path], list[int]]:
    """The genuine scans anywhere in `tree`, by writer and number, and their labels.

    A label is the writer's number less one. MCYT's numbers have gaps, so there it is their rank.
    """
    corpus, folder, found = CORPORA[name], tree.folder, dict[tuple[int, ...], Path]()
    for path in tree.files:
        if match := re.search(f"(?:{corpus.pattern})$", path.absolute().as_posix().lower()):
            key = tuple(int(number) for number in match.groups() if number)
            if found.setdefault(key, path) != path:
                raise UserError(f"{found[key]} and {path} are the same scan. Keep one of them.")
    if not found:
        raise FileNotFoundError(f"{folder} has no genuine {corpus.title} scans. {advice(name)}")
    keys = sorted(found)
    writers = sorted({key[0] for key in keys})
    labels = [writers.index(key[0]) if name == "mcyt" else key[0] - 1 for key in keys]
    for key, label in zip(keys, labels, strict=True):
        if not 0 <= label < corpus.writers:
            raise UserError(
                f"{found[key]} is not by one of {corpus.title}'s {corpus.writers} writers."
            )
    return [found[key] for key in keys], labels
