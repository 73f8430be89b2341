"""What the commands print: results to standard output, and messages to standard error."""

import contextlib
import csv
import io
import json
import logging
import os
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from keras_gmpcaps.utils.errors import BadFiles, UserError
from keras_gmpcaps.utils.processes import QuietTensorFlow
from keras_gmpcaps.utils.text import as_text, visible

if TYPE_CHECKING:
    from keras_gmpcaps.store import Entry
    from keras_gmpcaps.tasks.base import Table, Task

# The backends read these when they start.
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "GRPC_VERBOSITY": "ERROR", "GLOG_minloglevel": "2"}
_FINDINGS = {
    "minority": "Pictures that a shortcut misleads on",
    "likely_wrong_labels": "Likely wrong labels",
    "duplicates": "Copies",
    "outliers": "Pictures that do not belong",
    "spoiled": "Spoiled pictures",
    "often_wrong_kinds": "Kinds that are often wrong",
    "rare_kinds": "Rare kinds",
}


@contextlib.contextmanager
def plain_messages(verbose: bool) -> Iterator[None]:
    """Hide the backends' notes, and show warnings and the user's mistakes without a traceback."""
    if verbose:
        yield
        return
    os.environ.update(_QUIET | dict(os.environ))
    logging.disable(logging.WARNING)
    sys.meta_path.insert(0, finder := QuietTensorFlow())
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            yield
    except (UserError, OSError, FloatingPointError, ModuleNotFoundError) as error:
        if isinstance(error, OSError) and error.filename:
            error = OSError(f"Cannot use {error.filename2 or error.filename}: {error.strerror}.")
        sys.exit(f"Error: {error if isinstance(error, BadFiles) else visible(str(error))}")
    finally:
        logging.disable(logging.NOTSET)
        sys.meta_path.remove(finder)


def note(text: str) -> None:
    print(visible(text), file=sys.stderr)


def show(blocks: Iterable["str | Table"]) -> None:
    """Print lines and tables. A table that is too wide gives way to its narrower form."""
    from rich import console, table, text

    for block in blocks:
        if isinstance(block, str):
            print(visible(block))
            continue
        grid = table.Table.grid(padding=(0, 2))
        for place in range(len(block.rows[0])):
            grid.add_column(justify="left" if place in block.text_columns else "right")
        for row in block.rows:
            grid.add_row(*(text.Text(visible(cell)) for cell in row))
        screen = console.Console(width=100_000)  # so that no cell is cut or wrapped
        if block.narrower and screen.measure(grid).maximum > shutil.get_terminal_size().columns:
            show([block.narrower])
        else:
            lines = (
                "".join(x.text for x in line).rstrip()
                for line in screen.render_lines(grid, pad=False)
            )
            print(*filter(None, [block.title, *lines]), sep="\n")


def entries(found: Iterable["Entry"]) -> None:
    """Print the table of `gmpcaps list`."""
    from keras_gmpcaps.store import Metrics
    from keras_gmpcaps.tasks.base import Table

    rows = [["name", "parameters", "test accuracy", "description"]]
    for entry in found:
        metrics = Metrics.of(entry.metrics)
        size = f"{metrics.parameters:,}" if metrics.parameters else ""
        accuracy = f"{metrics.test.accuracy:.2%}" if metrics.test else ""
        about = " ".join(entry.recipe.description.split())
        rows.append([entry.name, size, accuracy if entry.metrics else "recipe only", about])
    show([Table("", rows, text_columns=(0, 3))])


def run(entry: "Entry") -> None:
    """Print the stages and figures of a model that has just been trained or enrolled."""
    from keras_gmpcaps.store import Metrics

    metrics = Metrics.of(entry.metrics)
    stages = metrics.stages or []
    for x in stages if len(stages) > 1 else ():
        size = f"{x.epochs} epoch{'s' * (x.epochs != 1)} on {x.training_images:,} images"
        held_out = "" if x.val_accuracy is None else f"; held out {x.val_accuracy:.2%}"
        print(f"Stage {x.stage}: {x.network}, {size}{held_out}")
    show(entry.recipe.task.describe_run(metrics))
    if metrics.reweighted:
        from keras_gmpcaps.auditing import reweighting

        show(reweighting.describe(metrics.reweighted))
    if metrics.skipped:
        print(f"Bad files skipped: {len(metrics.skipped):,}")
    if metrics.enrolled:
        show(["Enrolled " + ", ".join(metrics.enrolled)])


def evaluation(result: Mapping[str, Any], task: "Task") -> None:
    """Print what `evaluate` returns, with a caveat if the model has learned from the images."""
    for bad in result["skipped"]:
        note(f"Warning: Skipped: {bad['error']}")
    headline, *details = task.describe_evaluation(result)
    show([headline])
    if seen := result["trained_on"]:
        share = f"{seen:,} of these {result['images']:,} images"
        print(f"The model was trained on {share}, so that is not its accuracy on new ones.")
    elif seen is None and result["split"] != "test":
        print("If the model was trained on these images, that is not its accuracy on new ones.")
    if "against" in result:
        from keras_gmpcaps.reports import comparison

        show([*comparison.describe(result["against"]), ""])
    show(details)


def audit(result: Mapping[str, Any]) -> None:
    """Print what `audit` returns."""
    for bad in result["skipped"]:
        note(f"Warning: Skipped: {bad['error']}")
    seen = "not recorded" if result["trained_on"] is None else f"{result['trained_on']:,}"
    print(f"Images: {result['images']:,} (trained on: {seen})")
    for x in result["shortcuts"]:
        pictures = f"{x['images']:,} pictures of {x['label']} look like those of {x['taken_for']}"
        show([f"Shortcut: {pictures}, and are {x['accuracy']:.0%} right"])
    for key, title in _FINDINGS.items():
        print(f"{title}: {'not checked' if result[key] is None else format(result[key], ',')}")
    print(f"Out-of-fold accuracy: {result['accuracy']:.1%}")
    for x in result["groups"][:1]:
        show([f"  Worst group: {x['group']}, with {x['accuracy']:.1%} of {x['images']:,} images"])


def answers(
    rows: Iterable[Any], task: "Task", columns: Sequence[str], as_json: bool, as_csv: bool
) -> int:
    """Print each answer as it comes. Return the exit status: 1 if any of them is an error."""
    if as_csv and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    # Quoted, since a spreadsheet may also divide at semicolons and tabs.
    sheet, failed = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC), False
    for number, row in enumerate(rows):
        failed |= "error" in row
        if as_csv:
            if number == 0:  # not sooner, in case the model can give no answer
                csv.writer(sys.stdout).writerow(columns)
            sheet.writerow(_cell(row.get(column)) for column in columns)
        elif as_json:
            print(json.dumps(row))
        elif "error" in row:
            note(f"Error: {row['error']}")
        else:
            print(*map(visible, [row["file"], *task.describe_answer(row)]), sep="\t")
    return int(failed)


def _cell(value: Any) -> Any:
    if isinstance(value, bool | dict):
        value = json.dumps(value, ensure_ascii=False)
    elif isinstance(value, list):  # as a label file has them
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    return as_text(visible(value) if sys.stdout.isatty() else value)
