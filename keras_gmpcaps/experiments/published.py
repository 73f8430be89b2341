"""The paper's Tables 2 to 8: their cells, and the accuracies that it reports, in percent."""

from typing import NamedTuple

Cell = tuple[str, str]  # a data set and a protocol

THREE = ("25-75", "50-50", "75-25")
TITLES = {
    "mnist": "MNIST",
    "svhn": "SVHN",
    "ccube": "C-Cube",
    "cedar": "CEDAR",
    "mcyt": "MCYT",
    "utsig": "UTSig",
}
# Training images where the publishers give a split, and otherwise all genuine signatures.
SIZES = {
    "mnist": 60_000,
    "svhn": 73_257,
    "ccube": 38_160,
    "cedar": 1320,
    "mcyt": 1125,
    "utsig": 3105,
}

_METHODS = ("gmp", "capsnet", "densenet", "regularized_capsnet")
_ACCURACIES = {
    ("mnist", "fixed"): (99.56, 99.29),
    ("svhn", "fixed"): (91.83, 89.77),
    ("ccube", "fixed"): (83.96, 80.44),
    ("cedar", "25-75"): (98.59, 81.31, 92.02, 85.05),
    ("cedar", "50-50"): (99.85, 86.21, 99.55, 96.67),
    ("cedar", "75-25"): (100.0, 95.45, 99.09, 98.79),
    ("cedar", "5-19"): (98.76,),
    ("mcyt", "25-75"): (94.55, 68.85, 85.21, 76.85),
    ("mcyt", "50-50"): (99.24, 80.76, 95.05, 92.00),
    ("mcyt", "75-25"): (99.66, 87.00, 98.33, 98.33),
    ("utsig", "25-75"): (94.30, 74.57, 86.04, 85.13),
    ("utsig", "50-50"): (98.19, 84.35, 96.99, 93.85),
    ("utsig", "75-25"): (99.38, 87.58, 98.63, 96.27),
    ("utsig", "60-20"): (99.13,),
}
ACCURACY = {cell: dict(zip(_METHODS, row, strict=False)) for cell, row in _ACCURACIES.items()}

# The best figure among the other studies that Tables 6 to 8 quote.
RIVAL = {
    ("cedar", "25-75"): "98.30, LS2Net",
    ("cedar", "50-50"): "98.88, LS2Net",
    ("cedar", "75-25"): "98.80, OffCapsNet",
    ("cedar", "5-19"): "98.63, HSR",
    ("mcyt", "25-75"): "96.41, LS2Net",
    ("mcyt", "50-50"): "98.13, LS2Net",
    ("utsig", "60-20"): "98.71, VGG-16",
}


class Grid(NamedTuple):
    """A table's columns and rows."""

    cells: list[Cell]
    methods: tuple[str, ...]
    rivals: bool = False


def _three(name: str) -> list[Cell]:
    return [(name, protocol) for protocol in THREE]


EVERYWHERE = ("gmp", "densenet", "hog_svm")
_ALL = (*EVERYWHERE, "capsnet", "regularized_capsnet")
_ALL_AND_CONTROLS = (*_ALL, "dense_head", "one_prototype", "one_round", "no_augmentation")
GRIDS = {
    "2": Grid(
        [(name, "fixed") for name in ("mnist", "svhn", "ccube")]
        + [(name, "75-25") for name in ("cedar", "mcyt", "utsig")],
        ("gmp", "capsnet"),
    ),
    "3": Grid(_three("cedar"), (*_ALL_AND_CONTROLS, "wide", "wide_averaging_head")),
    "4": Grid(_three("mcyt"), _ALL_AND_CONTROLS),
    "5": Grid(_three("utsig"), _ALL_AND_CONTROLS),
    "6": Grid(_three("cedar") + _three("mcyt"), ("gmp",), rivals=True),
    "7": Grid([("cedar", "5-19")], EVERYWHERE, rivals=True),
    "8": Grid([("utsig", "60-20")], EVERYWHERE, rivals=True),
}
