"""Keras Tuner's oracles and its loop of trials, made to survive being killed."""

import json
import math
import tempfile
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial as Proposal

from keras_gmpcaps.tuning import space
from keras_gmpcaps.tuning.trials import Bench
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic

Method: TypeAlias = Literal["random", "hyperband", "bayesian"]

STATE = "oracle.json"
_OBJECTIVE = "val_accuracy"


class Search(NamedTuple):
    bench: Bench
    space: space.Space
    method: Method
    trials: int | None  # None lets Hyperband finish its brackets

    def run(self) -> None:
        """Do the remaining trials, or play the role that the `KERASTUNER_` variables give."""
        with tempfile.TemporaryDirectory() as scratch:  # for the files that `STATE` replaces
            tuner = _Tuner(self, scratch)
            try:
                tuner.search(verbose=0)
            except keras_tuner.errors.FatalError as error:
                raise error.__cause__ or error from None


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


class _Hyperband(_Durable, keras_tuner.oracles.HyperbandOracle): ...


class _Bayesian(_Durable, keras_tuner.oracles.BayesianOptimizationOracle): ...


def _oracle(search: Search) -> _Durable:
    recipe, hp = search.bench.recipe, keras_tuner.HyperParameters()
    space.declare(search.space, recipe, hp)
    options = {"max_epochs": recipe.epochs} if search.method == "hyperband" else {}
    oracle = {"random": _Random, "hyperband": _Hyperband, "bayesian": _Bayesian}[search.method](
        objective=keras_tuner.Objective(_OBJECTIVE, "max"),
        hyperparameters=hp,
        seed=recipe.seed + 1,  # it takes 0 for no seed
        max_consecutive_failed_trials=math.inf,
        **options,
    )
    oracle.max_trials, oracle.path = search.trials, search.bench.out / STATE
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
        bench, hp = self._search.bench, trial.hyperparameters
        try:
            values = space.declare(self._search.space, bench.recipe, hp)
            record = bench.run(int(trial.trial_id), values, hp.values.get("tuner/epochs"))
        except Exception as error:  # not the trial's fault, and Keras Tuner would swallow it
            raise keras_tuner.errors.FatalError from error
        self._done = record.status == "done"  # a `FailedTrialError` would print its traceback
        return {_OBJECTIVE: record.val_accuracy or 0.0}

    def on_trial_end(self, trial: Proposal) -> None:
        if not self._done:
            trial.status = "FAILED"
        super().on_trial_end(trial)
