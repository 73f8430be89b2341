"""`gmpcaps`: parsing and printing. Results go to standard output, progress to standard error."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console
from rich.table import Table

from keras_gmpcaps import experiments, export, training, zoo
from keras_gmpcaps.inference import prediction
from keras_gmpcaps.reports import cards, evaluation
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.terminal import visible

app = typer.Typer(
    help="Train, inspect and export deep multi-prototype capsule networks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[str, typer.Argument(help="A zoo name, a model folder or hf://user/repo.")]
Data = Annotated[
    Path | None,
    typer.Option(help="A folder of pictures for each class, an .npz file, or a data set's files."),
]
Recipe = Annotated[str, typer.Argument(help="A zoo name, a model folder or a recipe file.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")]


@app.command("list")
def list_entries() -> None:
    """List the zoo's entries."""
    table = Table("name", "parameters", "test accuracy", "description", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for entry in map(zoo.info, zoo.names()):
        figures = ["", "recipe only"]
        if entry.metrics:
            figures = [
                f"{entry.metrics['parameters']:,}",
                f"{entry.metrics['test']['accuracy']:.2%}",
            ]
        table.add_row(entry.name, *figures, entry.recipe.description)
    Console(markup=False, highlight=False).print(table)


@app.command()
def train(
    recipe: Recipe,
    out: Annotated[
        Path | None, typer.Option(help="The model folder to write. [default: runs/RECIPE]")
    ] = None,
    data: Data = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a recipe. The same command resumes an interrupted run."""
    changed = zoo.find_recipe(recipe).replace(**dict(map(_setting, settings or [])))
    out = out or Path("runs", Path(recipe).resolve().stem)
    metrics = training.train(changed, out, data, overwrite=overwrite).metrics or {}
    for split in ("validation", "test"):
        if split in metrics:
            _print_score(split, metrics[split])
    _print_usage(metrics["usage"])
    print(f"Saved {out}")


@app.command()
def search(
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
            help="Also search depth, num_iterations or learning_rate, or any number in a range.",
        ),
    ] = None,
    max_parameters: Annotated[int, typer.Option(min=1, help="Skip larger trials.")] = 50_000_000,
    workers: Annotated[int, typer.Option(min=1, help="Trials at a time, one a GPU.")] = 1,
    overwrite: Overwrite = False,
) -> None:
    """Search prototype counts and β, by validation accuracy. The same command resumes."""
    from keras_gmpcaps.tuning import summary, sweeps  # imports Keras Tuner

    ranked = sweeps.search(
        zoo.find_recipe(recipe),
        out,
        data,
        method=method,
        num_trials=trials,
        vary=vary or (),
        overrides=dict(map(_setting, settings or [])),
        max_parameters=max_parameters,
        num_workers=workers,
        overwrite=overwrite,
        announce=_note,
    )
    if ranked:
        print(summary.text(ranked))
        print(f"Saved trial {ranked[0].number} as {out / sweeps.BEST}")


@app.command()
def evaluate(model: Model, data: Data = None, as_json: Json = False) -> None:
    """Measure accuracy and prototypes on the test images."""
    result = evaluation.evaluate(model, data)
    if as_json:
        print(json.dumps(result))
        return
    _print_score(result["split"], result)
    _print_usage(result["usage"])
    if "explained_variance" in result:
        print(f"Pixel variance explained by the winners: {result['explained_variance']:.1%}")
        print(f"Winners kept after a one-pixel shift: {result['shift_stability']:.1%}")


@app.command()
def predict(
    model: Model,
    files: Annotated[list[str], typer.Argument(help="Picture files, or folders of them.")],
    reject_unknown: Annotated[
        bool, typer.Option("--reject-unknown", help="Give no label to a stranger.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Label pictures. A bad file gets an error, and the rest still get answers."""
    failed = False
    for row in prediction.rows(model, files, reject_unknown):
        failed |= "error" in row
        if as_json:
            print(json.dumps(row))
        elif "error" in row:
            _note(f"Error: {row['error']}")
        elif row["label"] is None:
            print(visible(row["file"]), "(unknown)", sep="\t")
        else:
            figures = f"{row['probability']:.1%}", f"prototype {row['prototype']}"
            print(visible(row["file"]), visible(row["label"]), *figures, sep="\t")
    raise typer.Exit(int(failed))


@app.command()
def enroll(
    model: Model,
    data: Annotated[Path, typer.Option(help="A folder of pictures for each new class.")],
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Add signers, or other classes, without the original training images."""
    entry = training.enroll(model, data, out, overwrite=overwrite)
    if "test" in (metrics := entry.metrics or {}):
        _print_score("test", metrics["test"])
    print(visible("Enrolled " + ", ".join(metrics["enrolled"])))
    print(f"Saved {out}, with {len(entry.recipe.class_names)} classes")


@app.command()
def prototypes(
    model: Model,
    out: Annotated[Path, typer.Option(help="The picture to write: .png, .svg or .pdf.")],
    data: Data = None,
    image: Annotated[
        str | None, typer.Option(help="Show why this picture file gets its label.")
    ] = None,
) -> None:
    """Draw what each class prototype has learned."""
    evaluation.draw_prototypes(model, out, data, image)
    print(f"Saved {out}")


@app.command()
def reconstruct(
    model: Model,
    out: Annotated[Path, typer.Option(help="The picture to write: .png, .svg or .pdf.")],
    data: Data = None,
) -> None:
    """Draw a decoder's reconstructions, and what each capsule dimension changes."""
    evaluation.draw_reconstructions(model, out, data)
    print(f"Saved {out}")


@app.command()
def card(
    model: Model,
    out: Annotated[Path, typer.Option(help="The folder to write into; usually the model's.")],
    data: Data = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model's card, README.md, and its gallery."""
    cards.write(model, out, data, overwrite)
    print(f"Saved {out / cards.CARD}")


@app.command("export")
def export_model(
    model: Model,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write.")],
    format: Annotated[Literal["saved_model", "onnx", "litert"], typer.Option()] = "saved_model",
    overwrite: Overwrite = False,
) -> None:
    """Export a model, run it in its own runtime, and compare it with the model."""
    report = getattr(export, format)(model, folder, overwrite=overwrite)
    print(f"Saved {folder}; reloaded, it agrees with the model.")
    print(f"It has {report.megabytes:.2f} MB, and takes {report.milliseconds:.2f} ms for an image.")


@app.command()
def reproduce(
    table: Annotated[str, typer.Argument(help=f"One of: {', '.join(experiments.TABLES)}.")],
    out: Annotated[
        Path | None, typer.Option(help="The CSV file to fill in. [default: in runs/]")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="The data set, or a folder with a subfolder for each.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Splits, or seeds, for each cell.")] = 5,
    method: Annotated[list[str] | None, typer.Option(help="Run only this method.")] = None,
    protocol: Annotated[list[str] | None, typer.Option(help="Run only this protocol.")] = None,
) -> None:
    """Measure a table of the paper or the docs again. The same command resumes."""
    print(experiments.reproduce(table, out, data, seeds, method or (), protocol or (), _note))


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: _note(f"Warning: {message}")
    try:
        app(prog_name="gmpcaps")
    except (ValueError, OSError, FloatingPointError, ModuleNotFoundError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"Cannot use {error.filename2 or error.filename}: {error.strerror}."
        sys.exit(f"Error: {visible(message)}")


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as epochs=5. Received: {text!r}")
    try:
        return key, json.loads({"True": "true", "False": "false"}.get(value, value))
    except json.JSONDecodeError:
        if value.startswith(("[", "{")):
            raise UserError(
                f"""{text} is not JSON. Quote it like this: --set 'class_names=["cat","dog"]'"""
            ) from None
        return key, value


def _note(text: str) -> None:
    print(visible(text), file=sys.stderr)


def _print_score(split: str, score: dict[str, Any]) -> None:
    counts = f"{score['errors']:,} of {score['images']:,} images wrong"
    print(f"{split.capitalize()} accuracy: {score['accuracy']:.2%} ({counts})")
    for pair in score.get("confused", [])[:5]:
        print(visible("  Confused {} and {}: ".format(*pair["classes"])) + str(pair["count"]))


def _print_usage(usage: dict[str, dict[str, int]]) -> None:
    if usage:
        counts = [f"{name} {n['used']}/{n['prototypes']}" for name, n in usage.items()]
        print("Prototypes in use:", ", ".join(counts))
