"""What the self-contained pages share: their templates' environment, and pictures as addresses."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image

_LOSSLESS = 64  # pixels along the longer side


def render(package: str, template: str, **values: Any) -> bytes:
    """Fill in a template of `package`. It may include those of this one."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(x) for x in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "address": address}
    text = environment.get_template(template).render(values)
    return text.encode(errors="backslashreplace")  # a file's name need not be Unicode


def percent(share: float) -> str:
    """Format a share. It is 0% or 100% only if the share is."""
    if abs(share) in (0, 1) or 0.01 <= abs(share) <= 0.99:
        return f"{share:.0%}"
    return f"{np.sign(share) * np.clip(abs(share), 0.001, 0.999):.1%}"


def as_picture(image: np.ndarray | Image.Image) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    pixels = image[..., :3] if image.shape[2] in (3, 4) else image.mean(axis=2)
    return Image.fromarray(pixels.round().astype("uint8"))


def encoded(image: np.ndarray | Image.Image, side: int = 640) -> bytes:
    """Return a picture as WebP, with no side longer than `side`."""
    picture, file = as_picture(image).copy(), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(file, "webp", lossless=max(picture.size) <= _LOSSLESS, quality=75, method=0)
    return file.getvalue()


def address(image: np.ndarray | Image.Image, side: int = 640) -> str:
    return "data:image/webp;base64," + base64.b64encode(encoded(image, side)).decode()
