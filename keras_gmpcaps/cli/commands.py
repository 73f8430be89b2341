"""One library call for each command."""

import json
import sys
from pathlib import Path
from typing import Literal

from keras_gmpcaps import training, zoo
from keras_gmpcaps.cli import printing, tables
from keras_gmpcaps.datasets import Data
from keras_gmpcaps.export import writing
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.recipes.settings import parse
from keras_gmpcaps.reports import cards, drawings, evaluation
from keras_gmpcaps.reports.audit import writing as auditing
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.terminal import visible

Words = list[str] | None  # of an option that is repeated


def train(
    recipe: str,
    out: Path | None,
    data: Data,
    settings: Words,
    skip_bad: bool,
    overwrite: bool,
) -> None:
    changed = zoo.find_recipe(recipe).replace(**parse(settings or ()))
    out = out or Path("runs", Path(recipe).resolve().stem)
    entry = training.train(changed, out, data, skip_bad=skip_bad, overwrite=overwrite)
    printing.summary(zoo.Metrics.of(entry.metrics))
    print(f"Saved {out}")


def search(
    recipe: str,
    out: Path,
    data: Data,
    settings: Words,
    trials: int | None,
    method: Literal["random", "hyperband", "bayesian"],
    vary: Words,
    max_parameters: int,
    workers: int,
    skip_bad: bool,
    overwrite: bool,
) -> None:
    from keras_gmpcaps.tuning import summary, sweeps  # imports Keras Tuner

    ranked = sweeps.search(
        zoo.find_recipe(recipe),
        out,
        data,
        method=method,
        num_trials=trials,
        vary=vary or (),
        overrides=parse(settings or ()),
        max_parameters=max_parameters,
        num_workers=workers,
        skip_bad=skip_bad,
        overwrite=overwrite,
        announce=printing.note,
    )
    if ranked:
        print(summary.text(ranked))
        print(f"Saved trial {ranked[0].number} as {out / sweeps.BEST}")


def evaluate(model: str, data: Data, as_json: bool, skip_bad: bool) -> None:
    result = evaluation.evaluate(model, data, skip_bad=skip_bad)
    if as_json:
        print(json.dumps(result))
    else:
        printing.evaluation(result)


def predict(
    model: str, files: list[str], reject_unknown: bool, top_k: int, as_json: bool, as_csv: bool
) -> None:
    if as_json and as_csv:
        raise UserError("Choose one of --json and --csv.")
    classifier, failed = Classifier.load(model), False
    sheet = tables.Sheet(classifier.columns(top_k)) if as_csv else None
    for row in classifier.rows(files, reject_unknown, top_k):
        failed |= "error" in row
        if sheet:
            sheet.add(row)
        elif as_json:
            print(json.dumps(row))
        else:
            printing.row(row)
    sys.exit(int(failed))


def enroll(model: str, data: str, out: Path, skip_bad: bool, overwrite: bool) -> None:
    entry = training.enroll(model, data, out, overwrite=overwrite, skip_bad=skip_bad)
    printing.summary(metrics := zoo.Metrics.of(entry.metrics))
    print(visible("Enrolled " + ", ".join(metrics.enrolled or ())))
    print(f"Saved {out}, with {len(entry.recipe.class_names)} classes")


def prototypes(model: str, out: Path, data: Data, image: str | None, skip_bad: bool) -> None:
    drawings.draw_prototypes(model, out, data, image, skip_bad=skip_bad)
    print(f"Saved {out}")


def audit(model: str, out: Path, data: Data, skip_bad: bool, overwrite: bool) -> None:
    printing.audit(auditing.audit(model, data, out, overwrite=overwrite, skip_bad=skip_bad))
    print(f"Saved {out / auditing.PAGE} and {out / auditing.TABLE}")


def reconstruct(model: str, out: Path, data: Data, skip_bad: bool) -> None:
    drawings.draw_reconstructions(model, out, data, skip_bad=skip_bad)
    print(f"Saved {out}")


def card(model: str, out: Path, data: Data, skip_bad: bool, overwrite: bool) -> None:
    cards.write(model, out, data, overwrite, skip_bad)
    print(f"Saved {out / cards.CARD}")


def export(model: str, folder: Path, format: str, overwrite: bool) -> None:
    report = writing.write(format, model, folder, overwrite)
    print(f"Saved {folder}; reloaded, it agrees with the model.")
    print(f"It has {report.megabytes:.2f} MB, and takes {report.milliseconds:.2f} ms for an image.")


def reproduce(
    table: str, out: Path | None, data: Path | None, seeds: int, method: Words, protocol: Words
) -> None:
    from keras_gmpcaps import experiments  # few commands need it

    chosen = method or (), protocol or ()
    print(experiments.reproduce(table, out, data, seeds, *chosen, printing.note))
