"""Keras Tuner's oracles and its loop of trials, made to survive being killed.

No other file touches Keras Tuner's internals, which is why its version has an upper bound.
"""

import json
import math
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial as Proposal

from keras_gmpcaps.tuning import folders, space
from keras_gmpcaps.tuning.trials import TrialRunner
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic

Method: TypeAlias = Literal["random", "hyperband", "bayesian"]

_OBJECTIVE = "val_accuracy"
_UNFINISHED = -1.0  # the score of a skipped or failed trial: below any accuracy


class Search(NamedTuple):
    runner: TrialRunner
    space: space.Space
    method: Method
    trials: int | None  # None lets Hyperband finish its brackets

    def run(self) -> None:
        """Do the remaining trials, or play the role that the `KERASTUNER_` variables give."""
        # Keras Tuner's own files are never read. Beside the images, they go when those do.
        with tempfile.TemporaryDirectory(dir=self.runner.images) as scratch:
            tuner = _Tuner(self, scratch)
            try:
                tuner.search(verbose=0)
            except keras_tuner.errors.FatalError as error:
                raise error.__cause__ or error from None


def check_hyperband(ranges: space.Space, epochs: int) -> None:
    """Hyperband stops without a word once it finds no new values, perhaps before any promotion."""
    if "epochs" in ranges:
        raise UserError("Hyperband chooses the epochs itself, so they cannot vary.")
    oracle = keras_tuner.oracles.HyperbandOracle(_OBJECTIVE, max_epochs=epochs)
    rounds = [oracle._get_size(bracket, 0) for bracket in range(oracle._get_num_brackets())]
    has = f"These ranges allow {(size := space.size(ranges)):.0f} trials beside the control"
    if size < rounds[-1]:
        raise UserError(
            f"{has}, and Hyperband's first round needs {rounds[-1]}. Use --method random, or "
            "--vary more."
        )
    if size < sum(rounds):
        warnings.warn(f"{has}, so Hyperband will not finish its later brackets.", stacklevel=1)


class _Durable(keras_tuner.Oracle):
    """Proposes the control first, and keeps its state in one file that a kill cannot tear."""

    path: Path

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if self.trials:
            return super().populate_space(trial_id)
        values = {hp.name: hp.default for hp in self.hyperparameters.space}
        values |= {name: 1 for name in space.PROTOTYPES if name in values}
        return {"status": "RUNNING", "values": values}

    def save(self) -> None:
        trials = [trial.get_state() for trial in self.trials.values()]
        folders.claim(self.path.parent, [self.path.name])
        with atomic(self.path) as draft:
            draft.write_text(json.dumps({"oracle": self.get_state(), "trials": trials}))

    def resume(self) -> None:
        try:
            state = json.loads(self.path.read_bytes())
            self.trials = {t["trial_id"]: Proposal.from_state(t) for t in state["trials"]}
            # Trials that were running go back into the queue, for whichever worker asks first.
            queue = [*state["oracle"]["retry_queue"], *state["oracle"]["ongoing_trials"].values()]
            self.set_state(state["oracle"] | {"retry_queue": queue, "ongoing_trials": {}})
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.path} is damaged. Copy the sweep again.") from error


class _Random(_Durable, keras_tuner.oracles.RandomSearchOracle): ...


class _Hyperband(_Durable, keras_tuner.oracles.HyperbandOracle):
    """Only completed trials count towards a promotion, so here none is marked as failed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._max_collisions = 1000  # after its usual 20, it gives up with values still untried

    def resume(self) -> None:
        super().resume()
        for trial in self.trials.values():
            if trial.status == "FAILED":  # as format 1 could store it
                trial.status, trial.score = "COMPLETED", _UNFINISHED


class _Bayesian(_Durable, keras_tuner.oracles.BayesianOptimizationOracle): ...


def _oracle(search: Search) -> _Durable:
    recipe, hp = search.runner.recipe, keras_tuner.HyperParameters()
    space.declare(search.space, recipe, hp)
    options = {"max_epochs": recipe.epochs} if search.method == "hyperband" else {}
    oracle = {"random": _Random, "hyperband": _Hyperband, "bayesian": _Bayesian}[search.method](
        objective=keras_tuner.Objective(_OBJECTIVE, "max"),
        hyperparameters=hp,
        seed=recipe.seed + 1,  # it takes 0 for no seed
        max_consecutive_failed_trials=math.inf,
        **options,
    )
    oracle.max_trials, oracle.path = search.trials, search.runner.out / folders.STATE
    if oracle.path.exists():
        oracle.resume()
    return oracle


class _Tuner(BaseTuner):
    def __init__(self, search: Search, scratch: str) -> None:
        self._search, self._done = search, False
        super().__init__(_oracle(search), directory=scratch)

    def pre_create_trial(self) -> None:
        time.sleep(0.05)  # a worker that waits for Hyperband's next round asks without pause

    def run_trial(self, trial: Proposal, **_: Any) -> dict[str, Any]:
        runner, hp = self._search.runner, trial.hyperparameters
        try:
            values = space.declare(self._search.space, runner.recipe, hp)
            record = runner.run(int(trial.trial_id), values, hp.values.get("tuner/epochs"))
        except Exception as error:  # not the trial's fault, and Keras Tuner would swallow it
            raise keras_tuner.errors.FatalError from error
        self._done = record.status == "done"  # a `FailedTrialError` would print its traceback
        return {_OBJECTIVE: record.val_accuracy if self._done else _UNFINISHED}

    def on_trial_end(self, trial: Proposal) -> None:
        if not self._done and self._search.method != "hyperband":
            trial.status = "FAILED"
        super().on_trial_end(trial)
