"""The files of a model folder. After a kill at any point it holds the old model or the new one."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from keras_gmpcaps.recipes import Recipe, parsing
from keras_gmpcaps.store import cache, manifest, migration
from keras_gmpcaps.store.metrics import Metrics
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError

Writers: TypeAlias = Mapping[str, Callable[[Path], Any]]  # of files, by their names

RECIPE, WEIGHTS, METRICS = "recipe.json", "model.weights.h5", "metrics.json"
MEMORY, TRAINED_ON = "memory.npz", "trained_on.npy"
CURVE, MISTAKES, DET = "learning_curve.png", "mistakes.png", "det.png"
RUN = "run.json"  # beside the checkpoints: the recipe and data of an unfinished run
CHECKPOINTS = {
    "pretrain": "checkpoint_first_stage.npz",
    "explore": "checkpoint_explore.npz",
    "refine": "checkpoint_refine.npz",
    "main": "checkpoint.npz",
    "finetune": "checkpoint_finetune.npz",
    "finish": "checkpoint_last_stage.npz",
}
# The key of the metrics that holds a file's hash.
HASHES = {WEIGHTS: "weights_sha256", MEMORY: "memory_sha256", TRAINED_ON: "trained_on_sha256"}
MODEL = RECIPE, METRICS, *HASHES
PICTURES = CURVE, MISTAKES, DET
PRIVATE = TRAINED_ON, MISTAKES  # which tell of the user's pictures, and so go to the cache
UNFINISHED = RUN, *CHECKPOINTS.values()


def read_recipe(path: Path) -> Recipe:
    """Return the recipe in a file of any format."""
    return migration.read_recipe(parsing.read_json(path), f"Invalid recipe {path}")


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    """A zoo entry or a user's run. Reading it never writes."""

    path: Path

    def file(self, name: str) -> Path:
        return files.current(self.path, name)

    def read(self) -> tuple[Recipe, dict[str, Any] | None]:
        """Return its recipe and, once it is trained, its metrics."""
        fields = parsing.read_json(self.file(RECIPE))
        recipe = migration.read_recipe(fields, f"Invalid recipe {self.path / RECIPE}")
        if not (path := self.file(METRICS)).exists():
            return recipe, None
        try:
            metrics = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error}") from error
        for key, expected in ("architecture", dict), (HASHES[WEIGHTS], str):
            if not isinstance(metrics.get(key), expected):
                raise UserError(f"{path} is damaged: its '{key}' is missing or malformed.")
        fields, metrics = cache.restore(fields, metrics)
        return migration.read_recipe(fields, ""), migration.read_metrics(metrics, fields)

    def verified(self, name: str, metrics: Mapping[str, Any] | None) -> Path | None:
        """Return the file `name` if its hash is right, or None if the model has no such file."""
        path, recorded = self.file(name), (metrics or {}).get(HASHES[name])
        if recorded is None or not path.exists():
            return None
        if manifest.sha256(path) != recorded:
            raise UserError(
                f"{path} is damaged: its hash is not the one in {METRICS}. "
                "Copy the folder again, or train it again."
            )
        return path

    def trained_on(self, metrics: Mapping[str, Any]) -> np.ndarray | None:
        """Return the content hashes of its training images, if it or this machine has them."""
        path = self.verified(TRAINED_ON, metrics) or cache.run_folder(metrics) / TRAINED_ON
        return np.load(path) if path.exists() else None

    def claim(self, recipe: Recipe, names: Iterable[str], overwrite: bool) -> None:
        """Refuse, if writing `recipe`'s model as the files `names` would lose anything."""
        if not self.file(METRICS).exists() and self._holds(recipe):
            names = set(names) - {RECIPE}  # a recipe may be trained into its own folder
        manifest.claim(self.path, sorted(names), overwrite, "a model", even_if_changed=MODEL)

    def write(self, recipe: Recipe, metrics: Metrics | Mapping[str, Any], writers: Writers) -> None:
        """Replace the model in a claimed folder. An earlier model's pictures and checkpoints go."""
        figures = parsing.to_builtins(metrics, "Invalid metrics")
        figures = {key: value for key, value in figures.items() if key not in HASHES.values()}
        figures["architecture"] = recipe.architecture()
        stale = manifest.ours(self.path, (*PICTURES, *UNFINISHED), even_if_changed=UNFINISHED)
        with manifest.publish(self.path, outdated=(*MODEL, *stale)) as draft:
            for name in (name for name in writers if name not in PRIVATE):
                writers[name](draft / name)
                if name in HASHES:
                    figures[HASHES[name]] = manifest.sha256(draft / name)
            fields = recipe.to_fields()
            (draft / RECIPE).write_bytes(Recipe.from_fields(cache.without_paths(fields)).to_json())
            text = json.dumps(cache.without_file_names(figures), indent=2)
            (draft / METRICS).write_text(text + "\n")
            cache.keep(fields, figures, {x: writers[x] for x in PRIVATE if x in writers})

    def _holds(self, recipe: Recipe) -> bool:
        """Whether its recipe is this one, but for what a run fills in."""
        with contextlib.suppress(UserError, OSError):
            stored = read_recipe(self.file(RECIPE)).with_parts()
            level = stored.white_level or recipe.white_level
            return recipe.with_parts() == stored.replace(white_level=level)
        return False
