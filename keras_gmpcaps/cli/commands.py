"""One library call for each command."""

import json
import sys
from pathlib import Path
from typing import Literal

from keras_gmpcaps import training, zoo
from keras_gmpcaps.auditing import writing as auditing
from keras_gmpcaps.cli import printing
from keras_gmpcaps.datasets import Data
from keras_gmpcaps.export import writing
from keras_gmpcaps.inference import Classifier, answers
from keras_gmpcaps.recipes.settings import parse
from keras_gmpcaps.reports import cards, drawings, evaluation, previewing
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.text import visible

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
    model: str,
    files: list[str],
    reject_unknown: bool,
    threshold: float | None,
    top_k: int,
    as_json: bool,
    as_csv: bool,
) -> None:
    _check_one_format(as_json, as_csv)
    classifier = Classifier.load(model)
    columns = classifier.columns(top_k, reject_unknown or threshold is not None)
    printing.rows(
        classifier.rows(files, reject_unknown, top_k, threshold), columns, as_json, as_csv
    )


def verify(
    model: str,
    files: list[str],
    reference: list[str],
    threshold: float | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    _check_one_format(as_json, as_csv)
    verdicts = Classifier.load(model).verdicts(files, reference, threshold)
    printing.rows(verdicts, answers.VERIFIED, as_json, as_csv)


def _check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise UserError("Choose one of --json and --csv.")


def preview(model: str, files: list[str], out: Path) -> None:
    for error in (errors := previewing.draw(model, files, out)):
        printing.note(f"Error: {error}")
    print(f"Saved {out}")
    sys.exit(int(bool(errors)))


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
