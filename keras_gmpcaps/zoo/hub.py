"""Model folders on the Hugging Face Hub."""

import functools
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from keras_gmpcaps.utils.errors import UserError

_ADDRESS = re.compile(
    r"hf://(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[\w.-]+|[^\s/]+))?"
    r"(?P<folder>(?:/(?!\.\.?(?:/|$))[^/\\*?\[]+)*)/?"
)


def is_address(name: str | Path) -> bool:
    return isinstance(name, str) and name.startswith("hf://")


@functools.cache  # so that one program's recipe and weights are of one commit, if a branch moves
def download(address: str, files: tuple[str, ...]) -> Path:
    """The folder in the Hub's cache that holds those of `files` that the repository has."""
    if not (match := _ADDRESS.fullmatch(address)):
        raise UserError(f"Write hf://user/repo[@revision][/folder]. Received: {address}")
    try:
        import huggingface_hub
    except ModuleNotFoundError:
        raise ModuleNotFoundError("hf:// needs: pip install 'keras-gmpcaps[hub]'") from None
    inner = match["folder"].strip("/")
    readings = [(match["revision"] and unquote(match["revision"]), inner)]
    if match["revision"] and inner:  # a branch's name may have slashes too
        readings.append((f"{match['revision']}/{inner}", ""))
    errors = []
    for revision, folder in readings:
        wanted = [str(PurePosixPath(folder, name)) for name in files]
        try:
            root = huggingface_hub.snapshot_download(
                match["repo"], revision=revision, allow_patterns=wanted
            )
            return Path(root, folder)
        except Exception as error:  # the Hub's errors and its HTTP client's share no base class
            errors.append(error)
    raise OSError(f"Cannot get {address}: {' '.join(str(errors[0]).split())}") from errors[0]
