"""The `gmpcaps` command's options. It lies outside the package, whose import takes seconds.

`--help`, `--version` and `list` are answered here. Every other command goes, with its arguments,
to its namesake in `keras_gmpcaps.cli.commands`.
"""

import io
import sys

from gmpcaps_command.commands import app


def main() -> None:
    for stream in sys.stdout, sys.stderr:  # redirected on Windows, they lack most characters
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="gmpcaps")
