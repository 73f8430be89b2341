import csv
import os
import re
import signal
import subprocess
import sys

import pytest

import keras_gmpcaps as gmp
from helpers import ROOT, TINY


@pytest.mark.once
def test_a_sweep_outlives_a_killed_worker(tmp_path):
    settings = [f"--set={key}={x}" for key, x in (TINY | {"epochs": 1, "competition": 0}).items()]
    command = [ROOT / "tuning" / "search.py", "digits_gmp", "--trials=2", "--workers=2", *settings]
    log = ""
    with subprocess.Popen(
        [sys.executable, *command, "--out", tmp_path], stderr=subprocess.PIPE, text=True
    ) as sweep:
        for line in sweep.stderr:
            log += line
            if busy := re.match(r"Trial 1 on (worker\d):", line):
                started = re.findall(rf"Started {busy[1]} on the CPU, as process (\d+)", log)
                if len(started) == 1:
                    os.kill(int(started[0]), signal.SIGKILL)
    assert sweep.returncode == 0, log
    assert "Started chief on 127.0.0.1:" in log
    assert "Lost worker" in log
    assert set(re.findall(r"Trial \d on (worker\d)", log)) == {"worker0", "worker1"}
    with (tmp_path / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sorted((row["trial"], row["status"]) for row in rows) == [("0", "done"), ("1", "done")]
    best = gmp.zoo.info(tmp_path / "best")
    assert best.metrics["validation"]["accuracy"] == float(rows[0]["val_accuracy"])
    assert "test" not in best.metrics
    assert best.recipe.dataset == "digits"
    assert gmp.zoo.load(best.folder).count_params() == int(rows[0]["parameters"])
    assert (tmp_path / "saved_model" / "saved_model.pb").exists()
