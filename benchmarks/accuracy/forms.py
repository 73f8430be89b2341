"""The shipped verifier on printed forms with real signatures, and with a misfiled reference."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from benchmarks.accuracy import forgeries
from benchmarks.accuracy.results import Job, Metrics
from keras_gmpcaps import Classifier, store
from keras_gmpcaps.images import reading
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tasks.verification import (
    REFERENCES,
    copies_a_reference,
    scores,
    screen_references,
)
from keras_gmpcaps.utils.errors import UserError

METRICS = (
    *("accuracy", "genuine_rejected", "forgeries_accepted", "others_accepted"),
    *("misfiled_accepted", "unsigned_answered", "pages_refused"),
)
_GENUINE, _FORGED, _DRAWS = 10, 5, 40  # for each writer: scans, and sets of references
_WORDS = (
    "the tenant shall pay rent on or before first day of each month and keep premises in good "
    "repair any notice under this agreement must be given by post to address above"
)


class Form(NamedTuple):
    """A form's layout, in pixels at 200 dpi. In a text, `#` is a digit and `*` some words."""

    size: tuple[int, int]
    font: str
    texts: list[tuple[int, int, int, str]]  # left, top, size and text
    boxes: list[tuple[int, int, int, int]]  # one without a height is a line
    field: tuple[int, int, int, int]  # which the signature's scan is fitted into
    region: tuple[float, float, float, float]


FORMS = {
    "cheque": Form(
        (1500, 680),
        "DejaVuSans.ttf",
        [
            *[(60, 40, 44, "EXAMPLE SAVINGS BANK"), (1130, 50, 30, "No. ######")],
            *[(60, 170, 30, "Pay to the order of"), (1130, 170, 30, "$ ####.00")],
            *[(60, 260, 30, "The sum of"), (60, 590, 34, "#########  #########  ####")],
            (960, 580, 24, "Authorised signature"),
        ],
        [(370, 205, 1080, 205), (250, 295, 1400, 295), (830, 570, 1420, 570)],
        (830, 340, 1420, 600),
        (0.53, 0.47, 0.98, 0.94),
    ),
    "receipt": Form(
        (1100, 900),
        "DejaVuSansMono.ttf",
        [
            *[(70, 50, 36, "DELIVERY NOTE ####"), (70, 140, 24, "*"), (70, 180, 24, "*")],
            *[(70, 290, 24, "Parcels  ##"), (600, 290, 24, "Weight  ##.# kg")],
            *[(215, 488, 20, "Received in good order by:"), (70, 830, 20, "Date 20##-0#-1#")],
        ],
        [(50, 265, 1050, 340), (200, 475, 900, 790)],
        (230, 515, 870, 780),
        (0.16, 0.5, 0.85, 0.9),
    ),
    "lease": Form(
        (1654, 2339),
        "STIXGeneral.ttf",
        [
            (560, 150, 56, "Tenancy agreement"),
            *[(180, 320 + 48 * line, 32, "*") for line in range(26)],
            *[(180, 1930, 32, "Signed:"), (1090, 1930, 32, "Date: 1# May 20##")],
            *[(420, 1985, 26, "(signature of the tenant)"), (770, 2200, 24, "Page # of 9")],
        ],
        [(300, 1965, 960, 1965)],
        (310, 1730, 950, 2000),
        (0.09, 0.72, 0.62, 0.88),
    ),
    "consent": Form(
        (1400, 1000),
        "DejaVuSerif.ttf",
        [
            *[(90, 70, 40, "Consent to treatment"), (90, 180, 26, "*"), (90, 225, 26, "*")],
            *[(90, 270, 26, "*"), (90, 400, 26, "Patient no. ######"), (90, 745, 26, "Name")],
            *[(1010, 745, 26, "Date"), (1100, 745, 26, "1#/0#/20##"), (90, 930, 20, "Form C-##")],
        ],
        [(190, 775, 900, 775), (1085, 775, 1320, 775)],
        (220, 540, 880, 810),
        (0.04, 0.5, 0.68, 0.86),
    ),
}


_PLAIN = FORMS["cheque"]._replace(texts=[], boxes=[])  # shows what scanning again costs by itself


def sign(form: Form, scan: Image.Image | None, rng: np.random.Generator) -> Image.Image:
    """Return a scan of `form` with the writing of `scan` in its field, or unsigned."""
    page = Image.new("L", form.size, 255)
    pen, font = ImageDraw.Draw(page), Path(mpl.get_data_path(), "fonts/ttf", form.font)
    for left, top, size, text in form.texts:
        words = " ".join(np.random.default_rng(top).choice(_WORDS.split(), 11))
        filled = "".join(str(rng.integers(10)) if x == "#" else x for x in text.replace("*", words))
        pen.text((left, top), filled, 20, ImageFont.truetype(font, size))
    for left, top, right, bottom in form.boxes:
        pen.rectangle((left, top, right, bottom + 1), outline=20, width=2)
    if scan is not None:
        left, top, right, bottom = form.field
        grey = np.asarray(scan.convert("L"))
        ink = Image.fromarray(np.uint8(np.minimum(grey / np.median(grey), 1) * 255))
        ink = ink.crop(ink.point(lambda x: x < 215).getbbox())
        ink = ink.resize((ink.width * 2 // 3, ink.height * 2 // 3))  # scans have 300 dpi
        ink.thumbnail((right - left, bottom - top))
        layer = Image.new("L", form.size, 255)
        raised = int(rng.integers(50))
        layer.paste(ink, ((left + right - ink.width) // 2, bottom - ink.height - raised))
        page = ImageChops.multiply(page, layer)
    shift = tuple(rng.uniform(-8, 8, 2))
    page = page.rotate(rng.normal(0, 0.5), Image.Resampling.BICUBIC, translate=shift, fillcolor=255)
    pixels = 0.95 * np.asarray(page.filter(ImageFilter.GaussianBlur(0.5)), "float32")
    noise = 2 * rng.standard_normal(pixels.shape, "float32")
    return Image.fromarray(np.uint8((pixels + noise).clip(0, 255)))


def jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    """The consent form played no part in choosing the settings."""
    cells = [("cropped", "scans", None), ("plain_paper", "region", _PLAIN)]
    cells += [(name, way, form) for way in ("region", "found") for name, form in FORMS.items()]
    for name, way, form in cells if seed == 0 else ():
        measure = functools.partial(_measure, folder, form, way == "region")
        yield Job(name, way, store.find_recipe("signature_verifier"), measure)


def _measure(folder: Path | None, form: Form | None, has_region: bool, recipe: Recipe) -> Metrics:
    """References are forms too. A refused page is left out of the other rates."""
    engine, rng = Classifier.load("signature_verifier").engine, np.random.default_rng(0)
    part = reading.Part(form.region if form and has_region else None, is_signature=True)

    def describe(files: list) -> np.ndarray:
        images = []
        for file in files:
            scan = file and Image.open(file)
            with contextlib.suppress(UserError):
                page = sign(form, scan, rng) if form else scan
                images.append(reading.start_reading(page, recipe, part=part)())
        return engine.features(np.array(images)) if images else np.empty(0)

    def accepted(to: np.ndarray, among: np.ndarray) -> np.ndarray:
        passes = scores(to, among, engine.usual) >= engine.threshold
        return (
            passes
            & ~copies_a_reference(to, engine.usual)
            & screen_references(among, engine.usual)[2]
        )

    writers = [
        (describe(genuine[:_GENUINE]), describe(forged[:_FORGED]))
        for genuine, forged in forgeries.test_files(folder, recipe)
    ]
    found: dict[str, list] = {name: [] for name in METRICS[1:5]}
    for (genuine, forged), (other, _) in zip(writers, writers[1:] + writers[:1], strict=True):
        if len(genuine) <= REFERENCES or len(other) < 2 or not len(forged):
            continue
        both = np.concatenate([genuine, other])
        among, from_forged = engine.distances(both, both), engine.distances(forged, genuine)
        draws = np.random.default_rng(0)
        for _ in range(_DRAWS):
            own, tried = np.split(draws.permutation(len(genuine)), [REFERENCES])
            misfiled, *others = len(genuine) + draws.permutation(len(other))
            steady, mixed = among[np.ix_(own, own)], [*own, misfiled]
            found["genuine_rejected"] += [*~accepted(among[np.ix_(tried, own)], steady)]
            found["forgeries_accepted"] += [*accepted(from_forged[:, own], steady)]
            found["others_accepted"] += [*accepted(among[len(genuine) :, own], steady)]
            found["misfiled_accepted"] += [
                *accepted(among[np.ix_(others, mixed)], among[np.ix_(mixed, mixed)])
            ]
    metrics = {name: float(np.mean(x)) for name, x in found.items()}
    read = sum(len(genuine) + len(forged) for genuine, forged in writers)
    return metrics | {
        "accuracy": 1 - (metrics["genuine_rejected"] + metrics["forgeries_accepted"]) / 2,
        "pages_refused": 1 - read / (len(writers) * (_GENUINE + _FORGED)),
        "unsigned_answered": len(describe([None] * 20)) / 20 if form else 0.0,
    }
