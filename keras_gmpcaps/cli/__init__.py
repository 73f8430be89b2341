"""What the commands do and print. `gmpcaps_command` declares their options."""

import sys
import warnings
from typing import Any

from gmpcaps_command import app, main
from keras_gmpcaps.cli import commands, printing
from keras_gmpcaps.utils.errors import BadFiles, UserError
from keras_gmpcaps.utils.text import visible

__all__ = ["app", "main", "run"]


def run(command: str, arguments: dict[str, Any], verbose: bool) -> None:
    """What the user can mend gets a message. Anything else is a defect, and keeps its traceback."""
    with warnings.catch_warnings():
        if not verbose:
            warnings.showwarning = lambda message, *_, **__: printing.note(f"Warning: {message}")
        try:
            getattr(commands, command)(**arguments)
        except (UserError, OSError, FloatingPointError, ModuleNotFoundError) as error:
            if verbose:
                raise
            sys.exit(f"Error: {_message(error)}")


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return visible(f"Cannot use {error.filename2 or error.filename}: {error.strerror}.")
    return str(error) if isinstance(error, BadFiles) else visible(str(error))
