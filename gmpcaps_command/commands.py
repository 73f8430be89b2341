"""Each command's arguments."""

import gc
import logging
import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gmpcaps_command import listing
from gmpcaps_command.options import (
    Csv,
    Data,
    Files,
    Json,
    Model,
    Overwrite,
    Picture,
    Recipe,
    Settings,
    SkipBad,
    Stored,
    Threshold,
    Verbose,
    Version,
    flag,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# The backends read these when they start.
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "GRPC_VERBOSITY": "ERROR", "GLOG_minloglevel": "2"}


@app.callback()
def options(context: typer.Context, version: Version = False, verbose: Verbose = False) -> None:
    """Train, inspect and export deep multi-prototype capsule networks."""
    context.obj = verbose


@app.command("list")
def list_entries(verbose: Verbose = False) -> None:
    """List the zoo's entries."""
    listing.print_entries()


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
    files: Files,
    reject_unknown: Annotated[bool, flag("--reject-unknown", "Give strangers no label.")] = False,
    threshold: Threshold = None,
    top_k: Annotated[int, typer.Option(min=1, help="Give this many labels, likeliest first.")] = 1,
    as_json: Json = False,
    as_csv: Csv = False,
    verbose: Verbose = False,
) -> None:
    """Label pictures. A bad file gets an error, and the rest still get answers."""
    _run(**locals())


@app.command()
def verify(
    context: typer.Context,
    model: Model,
    files: Files,
    reference: Annotated[
        list[str], typer.Option(metavar="PATH", help="A genuine scan, or a folder. Repeat it.")
    ],
    threshold: Threshold = None,
    as_json: Json = False,
    as_csv: Csv = False,
    verbose: Verbose = False,
) -> None:
    """Score signatures against one person's genuine ones, for someone to check."""
    _run(**locals())


@app.command()
def preview(
    context: typer.Context, model: Model, files: Files, out: Picture, verbose: Verbose = False
) -> None:
    """Draw each file beside what the network is given."""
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
    format: Annotated[
        Literal["saved_model", "onnx", "litert", "litert_int8"], typer.Option()
    ] = "saved_model",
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


def _run(context: typer.Context, verbose: bool, **arguments: Any) -> None:
    if not (verbose := verbose or context.obj):
        os.environ.update(_QUIET | dict(os.environ))
        logging.disable(logging.WARNING)
        context.call_on_close(lambda: logging.disable(logging.NOTSET))
    gc.set_threshold(100_000)  # importing and tracing make millions of objects, and little garbage
    from keras_gmpcaps import cli

    cli.run(str(context.command.name), arguments, verbose)
