"""What pretrained networks share: their pixels, and weights from the Hub or from a file."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
from safetensors import SafetensorError, safe_open

from keras_gmpcaps.utils.errors import UserError

Weights: TypeAlias = str | Path | None  # "pretrained", a file, or None for random ones
Take: TypeAlias = Callable[[str], np.ndarray]  # gives a file's tensor by its name

PRETRAINED = "pretrained"
_FILE = "model.safetensors"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]  # of ImageNet's pixels


class Release(NamedTuple):
    """A network's weights on the Hugging Face Hub."""

    repository: str
    commit: str
    spare: tuple[str, ...]  # how the names end of those tensors that a backbone does not use

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/{self.commit}/{_FILE}"


def to_rgb(images: keras.KerasTensor) -> keras.KerasTensor:
    if images.shape[3] not in (1, 3):
        raise UserError(f"This backbone needs grey or RGB images. Received: {images.shape[1:]}")
    return keras.layers.Concatenate()([images] * 3) if images.shape[3] == 1 else images


def standardise(rgb: keras.KerasTensor) -> keras.KerasTensor:
    return keras.layers.Rescaling([1 / s for s in STD], (-np.divide(MEAN, STD)).tolist())(rgb)


@contextlib.contextmanager
def tensors(weights: str | Path, release: Release) -> Iterator[Take]:
    """Opens a weights file, and yields a function that takes a tensor from it by name.

    The block must take every tensor but the spare ones. Whatever does not fit names the file.
    """
    path = _download(release).resolve() if weights == PRETRAINED else Path(weights).expanduser()
    if not path.is_file():
        raise FileNotFoundError(
            f"There is no file of weights at {path}. Give '{PRETRAINED}', or a copy of "
            f"{release.url}"
        )
    try:
        with safe_open(path, "numpy") as file:
            left = set(file.keys())

            def take(name: str) -> np.ndarray:
                if name not in left:
                    raise ValueError(f"it lacks {name}")
                left.remove(name)
                if not np.isfinite(tensor := np.asarray(file.get_tensor(name), "float32")).all():
                    raise ValueError(f"{name} is not finite")
                return tensor

            yield take
        # A deeper network of the same family has all of a shallower one's tensors.
        if extra := [name for name in left if not name.endswith(release.spare)]:
            raise ValueError(f"it also has {min(extra)}")
    except (SafetensorError, ValueError) as error:
        cure = "Delete it, to download it anew" if weights == PRETRAINED else f"Get {release.url}"
        raise UserError(
            f"{path} is damaged, or is not a safetensors file of {release.repository} "
            f"({str(error).rstrip('.')}). {cure}"
        ) from error


def _download(release: Release) -> Path:
    """Returns the file in the Hub's cache, to which it is downloaded once."""
    import huggingface_hub as hub

    try:
        return Path(hub.hf_hub_download(release.repository, _FILE, revision=release.commit))
    except Exception as error:  # the Hub's errors and its HTTP client's share no base class
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        name = f"{release.repository.partition('/')[2]}.safetensors"
        raise OSError(
            f"Cannot download the weights of {release.repository} ({cause}). Fetch {release.url} "
            f"on any machine, save it here as {name}, and pass --set backbone_weights={name} "
            f"(to a backbone's function, weights='{name}')."
        ) from error
