"""The `gmpcaps` command."""

import gc
import io
import sys

from keras_gmpcaps.cli.commands import app
from keras_gmpcaps.utils import machine

__all__ = ["app", "main"]


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    for stream in sys.stdout, sys.stderr:  # redirected on Windows, they lack most characters
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # importing and tracing make millions of objects, and little garbage
    machine.keep_freed_memory()
    app(prog_name="gmpcaps")
