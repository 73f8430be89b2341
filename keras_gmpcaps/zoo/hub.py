"""Model folders on the Hugging Face Hub."""

import functools
import re
from pathlib import Path

from keras_gmpcaps.utils.errors import UserError

_ADDRESS = re.compile(r"hf://(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^\s]+?))?/?")


def is_address(name: str | Path) -> bool:
    return isinstance(name, str) and name.startswith("hf://")


@functools.cache  # so that one program's recipe and weights are of one commit, if a branch moves
def download(address: str, files: tuple[str, ...]) -> Path:
    """The folder in the Hub's cache that holds those of `files` that the repository has."""
    if not (match := _ADDRESS.fullmatch(address)):
        raise UserError(f"Write hf://user/repo or hf://user/repo@revision. Received: {address}")
    try:
        import huggingface_hub
    except ModuleNotFoundError:
        raise ModuleNotFoundError("hf:// needs: pip install 'keras-gmpcaps[hub]'") from None
    try:
        folder = huggingface_hub.snapshot_download(
            match["repo"], revision=match["revision"], allow_patterns=list(files)
        )
    except Exception as error:  # the Hub's errors and its HTTP client's share no base class
        raise OSError(f"Cannot get {address}: {' '.join(str(error).split())}") from error
    return Path(folder)
