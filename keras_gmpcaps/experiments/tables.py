"""Each table's runs and summary, and the loop that fills them in."""

import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import keras

from keras_gmpcaps.experiments import (
    eyes,
    own_scans,
    paper,
    prototype_study,
    published,
    scaling,
    svhn_subset,
    viewpoints,
)
from keras_gmpcaps.experiments.results import Job, Results
from keras_gmpcaps.utils.errors import UserError


class Table(NamedTuple):
    file: str  # the stem of its CSV file
    figures: Sequence[str]
    jobs: Callable[[range, Path | None], Iterator[Job]]  # from the seeds and `--data`
    summary: Callable[[Results], str] = Results.summary
    draw: Callable[[Results, Path], None] | None = None


_PAPER = {number: paper.Table(layout) for number, layout in published.LAYOUTS.items()}
TABLES = {n: Table("paper", paper.FIGURES, t.jobs, t.summary) for n, t in _PAPER.items()} | {
    "wilcoxon": Table("paper", paper.FIGURES, lambda *_: iter(()), paper.significance),
    "eyes": Table("eyes", eyes.FIGURES, eyes.jobs),
    "omniglot": Table("omniglot", own_scans.FIGURES, own_scans.omniglot_jobs),
    "signers": Table("signers", own_scans.FIGURES, own_scans.signer_jobs),
    "strangers": Table(
        "strangers",
        tuple(own_scans.STRANGER_FIGURES),
        own_scans.stranger_jobs,
        own_scans.stranger_summary,
    ),
    "prototypes": Table("prototypes", prototype_study.FIGURES, prototype_study.jobs),
    "scaling": Table("scaling", scaling.FIGURES, scaling.jobs),
    "svhn-subset": Table("svhn_subset", svhn_subset.FIGURES, svhn_subset.jobs),
    "viewpoints": Table(
        "viewpoints", viewpoints.FIGURES, viewpoints.jobs, viewpoints.summary, viewpoints.draw
    ),
}


def reproduce(
    name: str,
    out: Path | None = None,
    data: Path | None = None,
    seeds: int = 5,
    methods: Collection[str] = (),
    protocols: Collection[str] = (),
    announce: Callable[[str], None] = lambda _: None,
) -> str:
    """Do the runs that the CSV file `out` lacks, and return the table in Markdown.

    `methods` and `protocols`, if given, limit the runs. A table's picture goes beside `out`.
    """
    table = TABLES.get(name.lower().removeprefix("table").lstrip("-_ "))
    if table is None:
        raise UserError(f"There is no table '{name}'. Choose from: {', '.join(TABLES)}.")
    if data is not None and not (data := data.expanduser()).exists():
        raise FileNotFoundError(f"There is no data at {data}. Check the path given with --data.")
    results = Results(out or Path("runs", f"{table.file}.csv"), table.figures)
    jobs = list(table.jobs(range(seeds), data))
    for job in _chosen(_chosen(jobs, "method", methods), "protocol", protocols):
        if not results.has(job):
            announce(f"{job.dataset}, {job.protocol}, {job.method}, split {job.split}")
            results.add(job, job.run())
            keras.backend.clear_session(free_memory=False)  # or compiled steps pile up
            gc.collect()
    if table.draw and results.rows:
        table.draw(results, results.path.with_suffix(".png"))
    return table.summary(results)


def _chosen(jobs: list[Job], field: str, wanted: Collection[str]) -> list[Job]:
    known = dict.fromkeys(getattr(job, field) for job in jobs)
    for name in wanted:
        if known and name not in known:
            raise UserError(f"This table has no {field} '{name}'. It has: {', '.join(known)}.")
    return [job for job in jobs if not wanted or getattr(job, field) in wanted]
