"""The `gmpcaps` command's options. It lies outside the package, whose import takes seconds.

`--help`, `--version` and `list` are answered here. Every other command goes, with its arguments,
to its namesake in `keras_gmpcaps.cli.commands`.
"""

import contextlib
import gc
import io
import json
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# The backends read these when they start.
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "GRPC_VERBOSITY": "ERROR", "GLOG_minloglevel": "2"}


def _flag(name: str, help: str) -> Any:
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
Json = Annotated[bool, _flag("--json", "Print JSON, one object a line.")]
Overwrite = Annotated[bool, _flag("--overwrite", "Replace what gmpcaps wrote there.")]
SkipBad = Annotated[bool, _flag("--skip-bad", "Go on without bad files, or bad rows.")]
Verbose = Annotated[bool, _flag("--verbose", "Show the backend's notes, and tracebacks.")]
Version = Annotated[
    bool, typer.Option("--version", help="Print the version.", callback=_print_version)
]


@app.callback()
def options(context: typer.Context, version: Version = False, verbose: Verbose = False) -> None:
    """Train, inspect and export deep multi-prototype capsule networks."""
    context.obj = verbose


@app.command("list")
def list_entries(verbose: Verbose = False) -> None:
    """List the zoo's entries."""
    rows = [("name", "parameters", "test accuracy", "description")]
    for path in sorted(_zoo().glob("*/recipe.json")):
        about = json.loads(path.read_bytes()).get("description", "")
        rows.append((path.parent.name, *_figures(path.with_name("metrics.json")), about))
    width = max(len(row[0]) for row in rows)
    for name, parameters, accuracy, about in rows:
        print(f"{name:{width}}  {parameters:>10}  {accuracy:>13}  {' '.join(about.split())}")


@app.command()
def train(
    context: typer.Context,
    recipe: Recipe,
    out: Annotated[
        Path | None, typer.Option(help="The model folder to write. [default: runs/RECIPE]")
    ] = None,
    data: Data = None,
    settings: Settings = None,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Train a recipe. The same command resumes an interrupted run."""
    _run(**locals())


@app.command()
def search(
    context: typer.Context,
    recipe: Recipe,
    out: Annotated[Path, typer.Option(help="The sweep's folder.")],
    data: Data = None,
    settings: Settings = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="With the control. [default: 20, or all of Hyperband]")
    ] = None,
    method: Annotated[Literal["random", "hyperband", "bayesian"], typer.Option()] = "random",
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=LOW:HIGH]",
            help="Also search depth, routing, learning_rate and more, or any number in a range.",
        ),
    ] = None,
    max_parameters: Annotated[int, typer.Option(min=1, help="Skip larger trials.")] = 50_000_000,
    workers: Annotated[int, typer.Option(min=1, help="Trials at a time, one a GPU.")] = 1,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Search prototype counts and beta, by validation accuracy. The same command resumes."""
    _run(**locals())


@app.command()
def evaluate(
    context: typer.Context,
    model: Model,
    data: Data = None,
    as_json: Json = False,
    skip_bad: SkipBad = False,
    verbose: Verbose = False,
) -> None:
    """Measure accuracy, each class's figures and the prototypes on the test images."""
    _run(**locals())


@app.command()
def predict(
    context: typer.Context,
    model: Model,
    files: Annotated[list[str], typer.Argument(help="Picture files, or folders of them.")],
    reject_unknown: Annotated[bool, _flag("--reject-unknown", "Give strangers no label.")] = False,
    top_k: Annotated[int, typer.Option(min=1, help="Give this many labels, likeliest first.")] = 1,
    as_json: Json = False,
    as_csv: Annotated[bool, _flag("--csv", "Print a table, with a row for each file.")] = False,
    verbose: Verbose = False,
) -> None:
    """Label pictures. A bad file gets an error, and the rest still get answers."""
    _run(**locals())


@app.command()
def enroll(
    context: typer.Context,
    model: Stored,
    data: Annotated[str, typer.Option(metavar="PATH", help="Class folders, or a label file.")],
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Add signers, or other classes, without the original training images."""
    _run(**locals())


@app.command()
def prototypes(
    context: typer.Context,
    model: Model,
    out: Picture,
    data: Data = None,
    image: Annotated[
        str | None, typer.Option(help="Show why this picture file gets its label.")
    ] = None,
    skip_bad: SkipBad = False,
    verbose: Verbose = False,
) -> None:
    """Draw what each class prototype has learned."""
    _run(**locals())


@app.command()
def audit(
    context: typer.Context,
    model: Model,
    out: Annotated[Path, typer.Option(help="The folder for index.html and images.csv.")],
    data: Data = None,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Write a page on each class's kinds, likely wrong labels and duplicates."""
    _run(**locals())


@app.command()
def reconstruct(
    context: typer.Context,
    model: Model,
    out: Picture,
    data: Data = None,
    skip_bad: SkipBad = False,
    verbose: Verbose = False,
) -> None:
    """Draw a decoder's reconstructions, and what each capsule dimension changes."""
    _run(**locals())


@app.command()
def card(
    context: typer.Context,
    model: Stored,
    out: Annotated[Path, typer.Option(help="The folder to write into; usually the model's.")],
    data: Data = None,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Write a model's card, README.md, and its gallery."""
    _run(**locals())


@app.command()
def export(
    context: typer.Context,
    model: Model,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write.")],
    format: Annotated[Literal["saved_model", "onnx", "litert"], typer.Option()] = "saved_model",
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Export a model, run it in its own runtime, and compare it with the model."""
    _run(**locals())


@app.command()
def reproduce(
    context: typer.Context,
    table: Annotated[
        str, typer.Argument(help="2 to 8, or a name such as signers. A wrong one lists all.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The CSV file to fill in. [default: in runs/]")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="The data set, or a folder with a subfolder for each.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Splits, or seeds, for each cell.")] = 5,
    method: Annotated[list[str] | None, typer.Option(help="Run only this method.")] = None,
    protocol: Annotated[list[str] | None, typer.Option(help="Run only this protocol.")] = None,
    verbose: Verbose = False,
) -> None:
    """Measure a table of the paper or the docs again. The same command resumes."""
    _run(**locals())


def main() -> None:
    for stream in sys.stdout, sys.stderr:  # redirected on Windows, they lack most characters
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="gmpcaps")


def _run(context: typer.Context, verbose: bool, **arguments: Any) -> None:
    if not (verbose := verbose or context.obj):
        os.environ.update(_QUIET | dict(os.environ))
        logging.disable(logging.WARNING)
        context.call_on_close(lambda: logging.disable(logging.NOTSET))
    gc.set_threshold(100_000)  # importing and tracing make millions of objects, and little garbage
    from keras_gmpcaps import cli

    cli.run(str(context.command.name), arguments, verbose)


def _zoo() -> Path:
    """A wheel carries it inside the package; a checkout has it beside the package."""
    packaged = Path(__file__).with_name("keras_gmpcaps") / "zoo_data"
    return packaged if packaged.is_dir() else Path(__file__).with_name("zoo")


def _figures(path: Path) -> tuple[str, str]:
    """Parameters and test accuracy. A model that a user saved may have neither."""
    if not path.exists():
        return "", "recipe only"
    parameters = accuracy = ""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        parameters = f"{json.loads(path.read_bytes())['parameters']:,}"
    with contextlib.suppress(KeyError, TypeError, ValueError):
        accuracy = f"{json.loads(path.read_bytes())['test']['accuracy']:.2%}"
    return parameters, accuracy


if __name__ == "__main__":
    main()
