"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import functools
import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from keras_gmpcaps.cli import printing
from keras_gmpcaps.utils.errors import refuse

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        print("gmpcaps", importlib.metadata.version("keras-gmpcaps"))
        raise typer.Exit


Model = Annotated[
    str, Argument(help="A zoo name, a model folder, hf://user/repo, a .keras file or an export.")
]
Stored = Annotated[str, Argument(help="A zoo name, a model folder or hf://user/repo.")]
RecipeName = Annotated[str, Argument(help="A zoo name, a model folder or a recipe file.")]
Files = Annotated[list[str], Argument(help="Picture files or PDFs, or folders of them.")]
Data = Annotated[
    str | None,  # a Path would alter tfds:NAME/config
    Option(metavar="PATH", help="A folder, a label file (.csv), an .npz file or tfds:NAME."),
]
Decisions = Annotated[
    Path | None, Option(metavar="FILE", help="Apply the decisions that were saved from an audit.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe.")
]
Picture = Annotated[Path, Option(help="The picture to write: .png, .svg or .pdf.")]
Threshold = Annotated[
    float | None, Option(help="Accept from this figure up. [default: the model's own]")
]
Region = Annotated[
    str | None,
    Option(
        metavar="LEFT,TOP,RIGHT,BOTTOM", help="Read only this, in shares of the page: 0.5,0.5,1,1."
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
Csv = Annotated[bool, Option("--csv", help="Print a table, with a row for each file or page.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what gmpcaps wrote there.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without bad files, or bad rows.")]
Verbose = Annotated[bool, Option("--verbose", help="Show the backend's notes, and tracebacks.")]
Version = Annotated[bool, Option("--version", help="Print the version.", callback=_print_version)]


@app.callback()
def options(context: typer.Context, version: Version = False, verbose: Verbose = False) -> None:
    """Train, inspect and export deep multi-prototype capsule networks."""
    context.obj = verbose


def command(function: Callable[..., None]) -> None:
    """Add `function` to `app`, with `--verbose` and, without that, plain messages."""

    def run(*, context: typer.Context, verbose: Verbose = False, **arguments: Any) -> None:
        with printing.plain_messages(verbose or context.obj):
            function(**arguments)

    own, added = (list(inspect.signature(x).parameters.values()) for x in (function, run))
    run.__dict__["__signature__"] = inspect.Signature(own + added[:2])
    app.command(function.__name__.removesuffix("_"))(functools.wraps(function)(run))


def _parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Return the values of `--set`. Only a recipe's keys pass, so none is taken for an argument."""
    from keras_gmpcaps.recipes import Recipe, parsing

    values = parsing.parse_settings(settings or (), Recipe)
    if unknown := [key for key in values if key.partition(".")[0] not in Recipe.__struct_fields__]:
        parsing.convert(dict.fromkeys(unknown), Recipe, "Invalid setting")  # raises
    return values


@command
def list_() -> None:
    """List the zoo's entries."""
    from keras_gmpcaps import store

    printing.entries(map(store.info, store.names()))


@command
def train(
    recipe: RecipeName,
    out: Annotated[
        Path | None, Option(help="The model folder to write. [default: runs/RECIPE]")
    ] = None,
    data: Data = None,
    decisions: Decisions = None,
    settings: Settings = None,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a recipe. The same command resumes an interrupted run."""
    from keras_gmpcaps import training

    out, values = out or Path("runs", Path(recipe).resolve().stem), _parse_settings(settings)
    values |= {"decisions": decisions, "skip_bad": skip_bad, "overwrite": overwrite}
    printing.run(training.train(recipe, out, data, **values))
    print(f"Saved {out}")


@command
def search(
    recipe: RecipeName,
    out: Annotated[Path, Option(help="The sweep's folder.")],
    data: Data = None,
    decisions: Decisions = None,
    settings: Settings = None,
    trials: Annotated[
        int | None, Option(min=1, help="With the control. [default: 20, or all of Hyperband]")
    ] = None,
    repeats: Annotated[
        int | None,
        Option(min=1, help="Seeds for the best trials and the control. [default: 3]"),
    ] = None,
    method: Annotated[Literal["random", "hyperband", "bayesian"], Option()] = "random",
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=LOW:HIGH]",
            help="Also search depth, routing, learning_rate and more, or any number in a range.",
        ),
    ] = None,
    max_parameters: Annotated[int, Option(min=1, help="Skip larger trials.")] = 50_000_000,
    workers: Annotated[int, Option(min=1, help="Trials at a time, one a GPU.")] = 1,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Search prototype counts and beta, by validation accuracy. The same command resumes."""
    from keras_gmpcaps.tuning import summary, sweeps

    ranked = sweeps.search(
        recipe,
        out,
        data,
        decisions=decisions,
        method=method,
        num_trials=trials,
        repeats=repeats,
        vary=vary or (),
        overrides=_parse_settings(settings),
        max_parameters=max_parameters,
        num_workers=workers,
        skip_bad=skip_bad,
        overwrite=overwrite,
        announce=printing.note,
    )
    if ranked:
        print(summary.text(ranked))
        print(f"Saved trial {ranked[0].number} as {out / sweeps.BEST}")


@command
def evaluate(
    model: Model,
    data: Data = None,
    decisions: Decisions = None,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Say what was fixed and broken since this model.")
    ] = None,
    as_json: Json = False,
    skip_bad: SkipBad = False,
) -> None:
    """Measure accuracy, each class's figures and the prototypes on the test images."""
    from keras_gmpcaps.inference import Classifier
    from keras_gmpcaps.reports import evaluation

    classifier = Classifier.load(model)
    result = evaluation.evaluate(
        classifier, data, decisions=decisions, against=against, skip_bad=skip_bad
    )
    if as_json:
        print(json.dumps(result))
    else:
        printing.evaluation(result, classifier.task)


@command
def predict(
    model: Model,
    files: Files,
    reject_unknown: Annotated[
        bool | None,
        Option(
            "--reject-unknown/--no-reject-unknown",
            help="Give no label to a picture of an unknown class. [default: if the model can]",
        ),
    ] = None,
    threshold: Threshold = None,
    top_k: Annotated[int, Option(min=1, help="Give this many labels, likeliest first.")] = 1,
    region: Region = None,
    sort_into: Annotated[
        Path | None, Option(metavar="DIR", help="Copy each file into DIR/LABEL. None is replaced.")
    ] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Label pictures. A bad file gets an error, and the rest still get answers."""
    from keras_gmpcaps.inference import Classifier, sorting

    is_torn = reject_unknown is False and threshold is not None
    refuse(
        (as_json and as_csv, "Choose one of --json and --csv."),
        (is_torn, "Choose one of --no-reject-unknown and --threshold."),
    )
    classifier = Classifier.load(model)
    threshold = classifier.refusal_threshold(reject_unknown, threshold)
    rows = classifier.iter_predict(files, False, top_k, threshold, region)
    if sort_into:
        rows = sorting.sort_into(sort_into, rows, classifier.class_names, files)
    columns = classifier.columns(top_k, threshold is not None)
    sys.exit(printing.answers(rows, classifier.task, columns, as_json, as_csv))


@command
def explain(
    model: Model,
    files: Files,
    out: Annotated[Path, Option(help="The folder for explanations.html.")],
    data: Data = None,
    decisions: Decisions = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a page with the evidence and the parts behind each picture's label."""
    from keras_gmpcaps.reports import explanations

    for error in (errors := explanations.write(model, files, out, data, decisions, overwrite)):
        printing.note(f"Error: {error}")
    print(f"Saved {out / explanations.PAGE}")
    sys.exit(int(bool(errors)))


@command
def verify(
    model: Model,
    files: Files,
    reference: Annotated[
        list[str], Option(metavar="PATH", help="A genuine scan, or a folder. Repeat it.")
    ],
    threshold: Threshold = None,
    region: Region = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Score signatures against one person's genuine ones, for someone to check."""
    from keras_gmpcaps.inference import Classifier

    refuse((as_json and as_csv, "Choose one of --json and --csv."))
    classifier = Classifier.load(model)
    rows = classifier.iter_verify(files, reference, threshold, region)
    sys.exit(printing.answers(rows, classifier.task, classifier.columns(), as_json, as_csv))


@command
def preview(model: Model, files: Files, out: Picture, region: Region = None) -> None:
    """Draw each file beside what the network is given."""
    from keras_gmpcaps.reports import drawings

    for error in (errors := drawings.draw_previews(model, files, out, region)):
        printing.note(f"Error: {error}")
    print(f"Saved {out}")
    sys.exit(int(bool(errors)))


@command
def enroll(
    model: Stored,
    data: Annotated[str, Option(metavar="PATH", help="Class folders, or a label file.")],
    out: Annotated[Path, Option(help="The model folder to write.")],
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Add signers, or other classes, without the original training images."""
    from keras_gmpcaps import training

    printing.run(entry := training.enroll(model, data, out, overwrite=overwrite, skip_bad=skip_bad))
    print(f"Saved {out}, with {len(entry.recipe.class_names)} classes")


@command
def prototypes(
    model: Model,
    out: Picture,
    data: Data = None,
    image: Annotated[str | None, Option(help="Show why this picture file gets its label.")] = None,
    parts: Annotated[bool, Option("--parts", help="Draw the parts' prototypes.")] = False,
    skip_bad: SkipBad = False,
) -> None:
    """Draw what each prototype of the classes, or of the parts, has learned."""
    from keras_gmpcaps.reports import drawings

    drawings.draw_prototypes(model, out, data, image, parts=parts, skip_bad=skip_bad)
    print(f"Saved {out}")


@command
def audit(
    model: Annotated[str, Argument(help="A recipe such as photos_gmp, or any trained model.")],
    out: Annotated[Path, Option(help="The folder for index.html and images.csv.")],
    data: Data = None,
    decisions: Decisions = None,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Find shortcuts, wrong labels, copies and junk, and write a page to review them."""
    from keras_gmpcaps import audits

    options: dict[str, Any] = {"decisions": decisions, "overwrite": overwrite, "skip_bad": skip_bad}
    printing.audit(audits.audit(model, data, out, **options))
    print(f"Saved {out / audits.page.PAGE} and {out / audits.TABLE}")


@command
def reconstruct(model: Model, out: Picture, data: Data = None, skip_bad: SkipBad = False) -> None:
    """Draw a decoder's reconstructions, and what each capsule dimension changes."""
    from keras_gmpcaps import decoder

    decoder.draw(model, out, data, skip_bad=skip_bad)
    print(f"Saved {out}")


@command
def card(
    model: Stored,
    out: Annotated[Path, Option(help="The folder to write into; usually the model's.")],
    data: Data = None,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a model's card, README.md, and its gallery."""
    from keras_gmpcaps.models import Network
    from keras_gmpcaps.reports import cards

    cards.write(model, Network, out, data, overwrite=overwrite, skip_bad=skip_bad)
    print(f"Saved {out / cards.CARD}")


@command
def export(
    model: Model,
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder to write.")],
    format: Annotated[
        Literal["saved_model", "onnx", "litert", "litert_int8"], Option()
    ] = "saved_model",
    evidence: Annotated[bool, Option("--evidence", help="Also give the evidence map.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Export a model, run it in its own runtime, and compare it with the model."""
    from keras_gmpcaps.export import writing

    report = writing.write(format, model, folder, overwrite, evidence)
    print(f"Saved {folder}; reloaded, it agrees with the model.")
    print(f"It has {report.megabytes:.2f} MB, and takes {report.milliseconds:.2f} ms for an image.")
