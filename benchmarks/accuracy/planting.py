"""Copies a sample of a data set into a folder, with known problems planted in it."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

Change = Callable[[Image.Image, np.random.Generator], Image.Image]

SHARES = {"wrong_labels": 0.05, "copies": 0.04, "strays": 0.02, "spoiled": 0.03}


def _cropped(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    left, top, right, bottom = rng.uniform(0, 0.12, 4) * (picture.size * 2)
    return picture.crop((left, top, picture.width - right, picture.height - bottom))


def _burst(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The camera has moved a little, and so has the light."""
    turned = picture.rotate(rng.uniform(-3, 3), Image.Resampling.BICUBIC)
    inner = ImageOps.crop(turned, max(picture.size) // 30)
    return ImageEnhance.Brightness(inner).enhance(rng.uniform(0.9, 1.1))


def _blurred(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(max(picture.size) * rng.uniform(0.012, 0.025)))


def _mixed(grey: int, low: float, high: float) -> Change:
    return lambda x, rng: Image.blend(
        Image.new("RGB", x.size, (grey,) * 3), x, rng.uniform(low, high)
    )


def _emptied(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A wall, with a corner of the picture."""
    wall = Image.new("RGB", picture.size, (int(rng.integers(90, 220)),) * 3)
    wall.paste(picture.crop((0, 0, picture.width // 7, picture.height // 7)))
    return wall


_COPIES: Sequence[Change] = (
    _cropped,
    lambda x, _: ImageOps.mirror(x),
    lambda x, _: x.resize((x.width * 3 // 5, x.height * 3 // 5)),
    _burst,
    lambda x, _: x,
)
_SPOILED: Sequence[Change] = _mixed(0, 0.08, 0.2), _blurred, _mixed(255, 0.1, 0.25), _emptied


def plant(
    pictures: Sequence[tuple[Path, str]],
    similar: Mapping[str, str],
    strays: Sequence[Path],
    out: Path,
    rng: np.random.Generator,
) -> dict[str, str]:
    """Write `(file, label)` pairs as class folders. Return each new file's problem, or "".

    A changed label is the `similar` one. The originals of copies have the problem "originals".
    """
    problems = [name for name, x in SHARES.items() for _ in range(round(x * len(pictures)))]
    problems += [""] * (len(pictures) - len(problems))
    truth, foreign = {}, iter(rng.permutation(len(strays)))
    for number, (problem, index) in enumerate(
        zip(problems, rng.permutation(len(pictures)), strict=True)
    ):
        file, label = pictures[index]
        file = strays[next(foreign)] if problem == "strays" else file
        target = out / (similar[label] if problem == "wrong_labels" else label) / f"{index}.jpg"
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
        if problem == "copies":
            truth[str(target)], target = "originals", target.with_stem(f"{index}_again")
        if changes := {"copies": _COPIES, "spoiled": _SPOILED}.get(problem):
            with Image.open(file) as picture:
                changes[number % len(changes)](picture.convert("RGB"), rng).save(target, quality=85)
        truth[str(target)] = problem
    return truth
