"""Runs Keras Tuner's loop of trials, alone or as a chief and workers, so that it survives kills.

No other file touches Keras Tuner's internals, which is why its version has an upper bound.
"""

import json
import math
import os
import socket
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial as Proposal

from keras_gmpcaps.store import migration
from keras_gmpcaps.tuning import folder, space
from keras_gmpcaps.tuning.trials import TrialRunner, missing_repeats, say
from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.processes import Call

Method: TypeAlias = Literal["random", "hyperband", "bayesian"]

_OBJECTIVE = "val_accuracy"
_UNFINISHED = -1.0  # the score of a skipped or failed trial: below any accuracy
_IP, _PORT, _NAME = "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID"
_HOST = "127.0.0.1"
_RESTARTS = 3  # for each worker
_PATIENCE = 60  # seconds for which a remote worker waits for its chief


class Search(NamedTuple):
    runner: TrialRunner
    space: space.Space
    method: Method
    trials: int | None  # None lets Hyperband finish its brackets
    seeds: int  # on which the best trials and the control run in all

    def run(self) -> None:
        """Do the remaining trials, or be the chief or worker that `KERASTUNER_TUNER_ID` names."""
        # Keras Tuner's own files are never read. Beside the images, they go when those do.
        with tempfile.TemporaryDirectory(dir=self.runner.images) as scratch:
            tuner = _Tuner(self, scratch)
            try:
                tuner.search(verbose=0)
            except keras_tuner.errors.FatalError as error:
                raise error.__cause__ or error from None


def check_hyperband(ranges: space.Space, epochs: int) -> None:
    """Refuse ranges so small that Hyperband would stop, without a word, before any promotion."""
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
    """Proposes the control first and the repeats last. A kill cannot tear its state's one file."""

    path: Path
    seeds: int
    repeating: dict[str, tuple[int, int]]  # by worker. Only their records say which are done.

    @keras_tuner.synchronized
    def create_trial(self, tuner_id: str) -> Proposal:
        proposal = super().create_trial(tuner_id)
        if proposal.status != "STOPPED" or self.seeds == 1:
            return proposal
        self.repeating.pop(tuner_id, None)
        if self.ongoing_trials:  # one of them may be among the best
            proposal.status = "IDLE"
        elif free := {*missing_repeats(self.path.parent, self.seeds)} - {*self.repeating.values()}:
            self.repeating[tuner_id] = number, repeat = min(free)
            proposal.status, proposal.trial_id = "RUNNING", f"{number}-{repeat}"
        if proposal.status != "STOPPED":
            self.tuner_ids.add(tuner_id)  # so that the chief stays for it
        return proposal

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if self.trials:
            return super().populate_space(trial_id)
        values = {hp.name: hp.default for hp in self.hyperparameters.space}
        values |= {name: 1 for name in space.PROTOTYPES if name in values}
        return {"status": "RUNNING", "values": values}

    def save(self) -> None:
        trials = [trial.get_state() for trial in self.trials.values()]
        state = {"oracle": self.get_state(), "trials": trials}
        folder.write(self.path.parent, self.path.name, json.dumps(state))

    def resume(self) -> None:
        try:
            state = migration.read_oracle(json.loads(self.path.read_bytes()), _UNFINISHED)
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
    oracle.max_trials, oracle.path = search.trials, search.runner.out / folder.STATE
    oracle.seeds, oracle.repeating = search.seeds, {}
    if oracle.path.exists():
        oracle.resume()
    return oracle


class _Tuner(BaseTuner):
    def __init__(self, search: Search, scratch: str) -> None:
        self._search, self._done = search, False
        super().__init__(_oracle(search), directory=scratch)

    def pre_create_trial(self) -> None:
        time.sleep(0.05)  # a worker that waits for the others' trials asks without pause

    def _try_run_and_update_trial(self, trial: Proposal, **options: Any) -> None:
        if "-" in trial.trial_id:  # a repeat, whose result the oracle does not learn from
            self._search.runner.repeat(*map(int, trial.trial_id.split("-")))
        else:
            super()._try_run_and_update_trial(trial, **options)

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
        if "-" in trial.trial_id:
            return
        if not self._done and self._search.method != "hyperband":
            trial.status = "FAILED"
        super().on_trial_end(trial)


def worker_environments(count: int, num_gpus: int) -> list[dict[str, str]]:
    """Return the variables that give each worker a GPU, or else its share of the cores."""
    if not num_gpus:
        threads = str(max(machine.cores() // count, 1))
        names = "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"
        return [{name: os.environ.get(name, threads) for name in names}] * count
    if count > num_gpus:
        raise UserError(f"Each worker takes a GPU, so --workers can be at most {num_gpus} here.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else map(str, range(num_gpus))
    return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus][:count]


def run_workers(search: Search, environments: list[dict[str, str]]) -> None:
    """Start a chief and workers on loopback. A worker that dies starts again, on the same trial."""
    with socket.create_server((_HOST, 0)) as free:
        port = str(free.getsockname()[1])
    link = {_IP: _HOST, _PORT: port, "no_grpc_proxy": _HOST}
    variables: dict[str, dict[str, str]] = {"chief": {}}
    variables |= {f"worker{number}": own for number, own in enumerate(environments)}
    restarts = dict.fromkeys(variables, _RESTARTS) | {"chief": 0}
    running: dict[futures.Future, tuple[str, Call]] = {}
    quiet = search._replace(runner=search.runner._replace(verbose=False))

    def start(name: str) -> None:
        call = Call(quiet.run, env=link | variables[name] | {_NAME: name})
        running[pool.submit(call.result)] = name, call
        gpu = variables[name].get("CUDA_VISIBLE_DEVICES")
        place = f"{_HOST}:{port}" if name == "chief" else f"GPU {gpu}" if gpu else "the CPU"
        say(f"Started {name} on {place}, as process {call.pid}.")

    with futures.ThreadPoolExecutor(len(variables)) as pool:
        try:
            for name in variables:
                start(name)
            # The chief can be slow to notice the end, and a late worker would wait for it in vain.
            while len(running) > 1:
                ended = next(futures.as_completed(running))
                name, _ = running.pop(ended)
                if not isinstance(ended.exception(), ChildProcessError):
                    ended.result()
                    if name == "chief":
                        break
                elif restarts[name]:
                    restarts[name] -= 1
                    say(f"Lost {name}. {ended.exception()}")
                    start(name)
                else:
                    raise ChildProcessError(
                        f"Lost {name}. {ended.exception()} The same command resumes the sweep."
                    )
        finally:
            for _, call in running.values():
                call.stop()


def is_remote_worker(num_workers: int, overwrite: bool) -> bool:
    """Whether Keras Tuner's variables make this command a worker of another's sweep."""
    if _IP not in os.environ:
        return False
    if not (os.environ.get(_NAME) and _PORT in os.environ):
        raise UserError(f"{_IP} needs {_PORT} and {_NAME}.")
    if num_workers > 1 or overwrite:
        raise UserError(f"With {_IP} set, leave out --workers and --overwrite.")
    return "chief" not in os.environ[_NAME]


def wait_for_chief(announce: Callable[[str], None]) -> None:
    """Give up soon if it does not answer. Keras Tuner would wait for an hour, in silence."""
    import grpc

    address = f"{os.environ[_IP]}:{os.environ[_PORT]}"
    announce(f"Looking for the chief at {address}.")
    with grpc.insecure_channel(address) as channel:
        ready = grpc.channel_ready_future(channel)
        try:
            ready.result(_PATIENCE)
        except grpc.FutureTimeoutError:
            ready.cancel()
            raise UserError(
                f"No chief answered at {address} in {_PATIENCE:g} seconds. Check {_IP} and "
                f"{_PORT}, and that the chief has started and not yet finished."
            ) from None
