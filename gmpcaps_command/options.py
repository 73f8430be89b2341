"""The arguments and options that several commands have."""

from pathlib import Path
from typing import Annotated, Any

import typer


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        print("gmpcaps", importlib.metadata.version("keras-gmpcaps"))
        raise typer.Exit


Model = Annotated[
    str, typer.Argument(help="A zoo name, a model folder, hf://user/repo or a .keras file.")
]
Stored = Annotated[str, typer.Argument(help="A zoo name, a model folder or hf://user/repo.")]
Recipe = Annotated[str, typer.Argument(help="A zoo name, a model folder or a recipe file.")]
Data = Annotated[
    str | None,  # a Path would alter tfds:NAME/config
    typer.Option(metavar="PATH", help="A folder, a label file (.csv), an .npz file or tfds:NAME."),
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe.")
]
Picture = Annotated[Path, typer.Option(help="The picture to write: .png, .svg or .pdf.")]
Json = Annotated[bool, flag("--json", "Print JSON, one object a line.")]
Overwrite = Annotated[bool, flag("--overwrite", "Replace what gmpcaps wrote there.")]
SkipBad = Annotated[bool, flag("--skip-bad", "Go on without bad files, or bad rows.")]
Verbose = Annotated[bool, flag("--verbose", "Show the backend's notes, and tracebacks.")]
Version = Annotated[
    bool, typer.Option("--version", help="Print the version.", callback=_print_version)
]
Files = Annotated[list[str], typer.Argument(help="Picture files or PDFs, or folders of them.")]
Csv = Annotated[bool, flag("--csv", "Print a table, with a row for each file or page.")]
Threshold = Annotated[
    float | None, typer.Option(help="Accept from this figure up. [default: the model's own]")
]
