"""Makes the runs of a table that its CSV file lacks, and prints the table in Markdown."""

import argparse
import functools
import gc
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import keras

from benchmarks.accuracy import (
    architectures,
    audits,
    defaults,
    explanations,
    fine_tuning,
    forgeries,
    forms,
    paper,
    photos,
    scans,
    shortcuts,
    subclasses,
)
from benchmarks.accuracy.results import SIZE_AND_ACCURACY, Job, Results
from keras_gmpcaps.utils.errors import UserError


class Table(NamedTuple):
    """One experiment.

    Attributes:
        file: The stem of its CSV file.
        jobs: Its runs for one seed, given `--data`.
        metrics: The columns that a run fills in.
        summary: From its rows to Markdown.
    """

    file: str
    jobs: Callable[[int, Path | None], Iterable[Job]]
    metrics: Sequence[str] = SIZE_AND_ACCURACY
    summary: Callable[[Results], str] = Results.summary


def _of_paper(grid: paper.Grid) -> Table:
    """The paper's tables share cells, and so one CSV file."""
    jobs, summary = functools.partial(paper.jobs, grid), functools.partial(paper.summary, grid)
    return Table("paper", jobs, summary=summary)


TABLES = {number: _of_paper(grid) for number, grid in paper.GRIDS.items()} | {
    "wilcoxon": Table("paper", lambda *_: (), summary=paper.significance),
    "defaults": Table("defaults", defaults.jobs, defaults.METRICS),
    "fine-tuning": Table("fine_tuning", fine_tuning.jobs, fine_tuning.METRICS),
    "kinds": Table("kinds", subclasses.jobs, subclasses.METRICS),
    "photos": Table("photos", photos.jobs, photos.METRICS),
    "photo-strangers": Table("photo_strangers", photos.open_set_jobs, photos.OPEN_SET_METRICS),
    "explanations": Table("explanations", explanations.jobs, explanations.METRICS),
    "planted": Table("planted", audits.planted_jobs, audits.PLANTED_METRICS),
    "cifar-10n": Table("cifar_10n", audits.cifar_jobs, audits.CIFAR_METRICS),
    "shortcuts": Table("shortcuts", shortcuts.jobs, shortcuts.METRICS),
    "review": Table("review", audits.review_jobs, audits.REVIEW_METRICS),
    "signers": Table("signers", scans.signer_jobs),
    "omniglot": Table("omniglot", scans.omniglot_jobs),
    "strangers": Table(
        "strangers", scans.open_set_jobs, tuple(scans.OPEN_SET_METRICS), scans.open_set_summary
    ),
    "forgeries": Table("forgeries", forgeries.jobs, forgeries.METRICS),
    "forms": Table("forms", forms.jobs, forms.METRICS),
    "depth": Table("depth", architectures.depth_jobs),
    "routings": Table("routings", architectures.routing_jobs),
    "affine": Table("affine", architectures.affine_jobs),
    "multi-mnist": Table("multi_mnist", architectures.multi_jobs, architectures.MULTI_METRICS),
}


def run(table: Table, options: argparse.Namespace) -> str:
    """Make the chosen runs that the CSV file lacks, and return the summary of all its rows."""
    data = options.data and options.data.expanduser()
    if data and not data.exists():
        raise FileNotFoundError(f"There is no data at {data}. Check the path given with --data.")
    results = Results(
        (options.out or Path("runs", f"{table.file}.csv")).expanduser(), table.metrics
    )
    jobs = [job for seed in range(options.seeds) for job in table.jobs(seed, data)]
    for job in _select(_select(jobs, "method", options.method), "protocol", options.protocol):
        if not results.has(job):
            title = f"{job.dataset}, {job.protocol}, {job.method}, split {job.recipe.seed}"
            print(title, file=sys.stderr)
            results.add(job, job.measure(job.recipe))
            keras.backend.clear_session(free_memory=False)  # or compiled steps pile up
            gc.collect()
    return table.summary(results)


def _select(jobs: list[Job], field: str, wanted: Collection[str]) -> list[Job]:
    known = dict.fromkeys(getattr(job, field) for job in jobs)
    for name in wanted:
        if known and name not in known:
            raise UserError(f"This table has no {field} '{name}'. It has: {', '.join(known)}.")
    return [job for job in jobs if not wanted or getattr(job, field) in wanted]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("table", choices=TABLES, help="a number is that of a table in the paper")
    add("--data", type=Path, help="the data; benchmarks/README.md says what each table needs")
    add("--seeds", type=int, default=5, help="how many; 0 only prints the table (default: 5)")
    add("--method", action="append", default=[], help="run only this method; may be repeated")
    add("--protocol", action="append", default=[], help="run only this protocol; may be repeated")
    add("--out", type=Path, help="the CSV file, with a row for each run (default: in runs/)")
    options = parser.parse_args(arguments)
    if options.seeds < 0:
        parser.error(f"--seeds must be 0 or more. Received: {options.seeds}")
    try:
        print(run(TABLES[options.table], options))
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
