"""Each table's runs and summary, and the loop that fills them in."""

import functools
import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import keras
from PIL import Image

from keras_gmpcaps.experiments import (
    canvases,
    eyes,
    forgeries,
    kinds,
    own_scans,
    paper,
    photo_strangers,
    photos,
    prototype_study,
    published,
    scaling,
    strangers,
    svhn_subset,
    toolbox,
    viewpoints,
)
from keras_gmpcaps.experiments.results import Job, Results
from keras_gmpcaps.utils import ownership
from keras_gmpcaps.utils.errors import UserError


class Table(NamedTuple):
    file: str  # the stem of its CSV file
    figures: Sequence[str]
    jobs: Callable[[range, Path | None], Iterator[Job]]  # from the seeds and `--data`
    summary: Callable[[Results], str] = Results.summary
    draw: Callable[[Results, Path], None] | None = None
    unsigned_size: tuple[int, int] | None = None  # of the picture that version 0.1.0 drew


def _of_paper(grid: published.Grid) -> Table:
    """All of them fill one CSV file, since they share cells."""
    jobs, summary = functools.partial(paper.jobs, grid), functools.partial(paper.summary, grid)
    return Table("paper", paper.FIGURES, jobs, summary)


TABLES = {number: _of_paper(grid) for number, grid in published.GRIDS.items()} | {
    "wilcoxon": Table("paper", paper.FIGURES, lambda *_: iter(()), paper.significance),
    "eyes": Table("eyes", eyes.FIGURES, eyes.jobs, draw=eyes.draw),
    "kinds": Table("kinds", kinds.FIGURES, kinds.jobs),
    "photos": Table("photos", photos.FIGURES, photos.jobs),
    "photo-strangers": Table("photo_strangers", photo_strangers.FIGURES, photo_strangers.jobs),
    "omniglot": Table("omniglot", own_scans.FIGURES, own_scans.omniglot_jobs),
    "signers": Table("signers", own_scans.FIGURES, own_scans.signer_jobs),
    "strangers": Table("strangers", strangers.FIGURES, strangers.jobs, strangers.summary),
    "prototypes": Table("prototypes", prototype_study.FIGURES, prototype_study.jobs),
    "scaling": Table("scaling", scaling.FIGURES, scaling.jobs),
    "depth": Table("depth", toolbox.FIGURES, toolbox.depth_jobs),
    "routings": Table("routings", toolbox.FIGURES, toolbox.routing_jobs),
    "affine": Table("affine", canvases.AFFINE_FIGURES, canvases.affine_jobs),
    "multi-mnist": Table("multi_mnist", canvases.MULTI_FIGURES, canvases.multi_jobs),
    "forgeries": Table("forgeries", forgeries.FIGURES, forgeries.jobs),
    "svhn-subset": Table("svhn_subset", svhn_subset.FIGURES, svhn_subset.jobs),
    "viewpoints": Table(
        "viewpoints",
        viewpoints.FIGURES,
        viewpoints.jobs,
        viewpoints.summary,
        viewpoints.draw,
        unsigned_size=(1000, 340),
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
    picture, resumed = results.path.with_suffix(".png"), bool(results.rows)
    if table.draw:
        _claim(picture, results.path, table.unsigned_size if resumed else None)
    jobs = list(table.jobs(range(seeds), data))
    _fill(results, _chosen(_chosen(jobs, "method", methods), "protocol", protocols), announce)
    if table.draw and results.rows:  # claimed again: a file may have come meanwhile
        _claim(picture, results.path, table.unsigned_size if resumed else None)
        table.draw(results, picture)
    return table.summary(results)


def _fill(results: Results, jobs: list[Job], announce: Callable[[str], None]) -> None:
    for job in jobs:
        if not results.has(job):
            announce(f"{job.dataset}, {job.protocol}, {job.method}, split {job.recipe.seed}")
            results.add(job, job.measure(job.recipe))
            keras.backend.clear_session(free_memory=False)  # or compiled steps pile up
            gc.collect()


def _claim(picture: Path, rows: Path, unsigned_size: tuple[int, int] | None) -> None:
    """Users plot these rows with Matplotlib too, so an unsigned picture must have our size."""
    if rows.suffix.lower() == ".png":
        raise UserError(f"This table's picture would replace {rows}. End --out with .csv.")

    def is_ours(path: Path) -> bool:
        if not ownership.is_our_picture(path, vouched=True):
            return False
        with Image.open(path) as image:
            return ownership.is_our_picture(path, vouched=image.size == unsigned_size)

    ownership.claim([picture], is_ours, True, "a table's picture")


def _chosen(jobs: list[Job], field: str, wanted: Collection[str]) -> list[Job]:
    known = dict.fromkeys(getattr(job, field) for job in jobs)
    for name in wanted:
        if known and name not in known:
            raise UserError(f"This table has no {field} '{name}'. It has: {', '.join(known)}.")
    return [job for job in jobs if not wanted or getattr(job, field) in wanted]
