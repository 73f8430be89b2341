import json
import os
import re
import signal
import socket
import threading
from pathlib import Path

import pytest

import keras_gmpcaps as gmp
from helpers import ROOT, TINY, python
from keras_gmpcaps.tuning import tuners
from keras_gmpcaps.utils import files, machine

pytestmark = pytest.mark.once


def test_a_sweep_outlives_a_killed_worker(search, quick, table, monkeypatch, tmp_path_factory):
    """The chief, the workers and the trials are real processes, which have no TensorFlow."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # one GPU could have only one worker
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    started, ended = [], threading.Event()

    def call(function, env, real=tuners.Call):
        started.append((env["KERASTUNER_TUNER_ID"], process := real(function, env=env)))
        return process

    def kill_the_first_with_a_trial():
        while not ended.wait(0.02):
            if (state := Path("sweep/oracle.json")).exists():
                for name in json.loads(state.read_text())["oracle"]["ongoing_trials"]:
                    return os.kill(dict(started)[name].pid, signal.SIGKILL)

    monkeypatch.setattr(tuners, "Call", call)
    (killer := threading.Thread(target=kill_the_first_with_a_trial)).start()
    quick.repeats = 2
    settings = TINY | {"epochs": 1, "steps_per_epoch": 2, "competition": 0}
    try:
        status = search(
            "--trials=2", "--workers=2", *(f"--set={k}={x}" for k, x in settings.items())
        )
    finally:
        ended.set()
        killer.join()
    assert status == 0
    assert re.fullmatch(r"chief worker0 worker1 worker[01]", " ".join(x for x, _ in started))
    rows, best = table(), gmp.zoo.info("sweep/best")
    assert sorted((row["trial"], row["status"]) for row in rows) == [("0", "done"), ("1", "done")]
    assert best.metrics["validation"]["accuracy"] == float(rows[0]["val_accuracy"])
    assert [row["seeds"] for row in rows] == ["2", "2"]
    assert "test" not in best.metrics
    assert best.recipe.dataset == "digits"
    assert gmp.zoo.load(best.folder).count_params() == int(rows[0]["parameters"])


def test_the_script_is_the_command():
    assert "--max-parameters" in python(ROOT / "tuning" / "search.py", "--help").stdout


def test_each_worker_gets_a_gpu_of_those_that_are_visible(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2,7")
    assert [share["CUDA_VISIBLE_DEVICES"] for share in tuners.worker_environments(2, 3)] == [
        "5",
        "2",
    ]
    with pytest.raises(ValueError, match="at most 3"):
        tuners.worker_environments(4, 3)


def test_workers_share_the_cores_that_the_job_may_use(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(machine, "cores", lambda: 6)
    assert [share["OMP_NUM_THREADS"] for share in tuners.worker_environments(2, 0)] == ["3", "3"]


@pytest.fixture
def become_worker(monkeypatch):
    """Its chief's port is one of this test's own, where nobody answers."""
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        host, port = silent.getsockname()

        def become():
            for name, value in {"ORACLE_IP": host, "ORACLE_PORT": port, "TUNER_ID": "w"}.items():
                monkeypatch.setenv(f"KERASTUNER_{name}", str(value))
            monkeypatch.setenv("no_grpc_proxy", host)
            return f"{host}:{port}"

        yield become


def test_a_missing_chief_is_named_soon(search, training, become_worker, monkeypatch):
    monkeypatch.setattr(tuners, "_PATIENCE", 0.1)
    assert f"No chief answered at {become_worker()}" in search()
    assert not Path("sweep").exists()


def test_a_remote_worker_shares_the_chiefs_folder(search, training, become_worker, monkeypatch):
    search("--trials=1")
    become_worker()
    monkeypatch.setattr(tuners, "wait_for_chief", lambda _: None)
    monkeypatch.setattr(tuners.Search, "run", lambda _: None)
    with files.held(Path("sweep")):
        assert search() == 0
        assert "differs in its recipe (seed)" in search("--set=seed=7")
    assert "must be the chief's" in search("--out=elsewhere")
    assert "leave out --workers and --overwrite" in search("--overwrite")
