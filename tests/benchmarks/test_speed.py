import re
import sys

import pytest

import keras_gmpcaps as gmp
from benchmarks.speed import plain
from benchmarks.speed.__main__ import main
from helpers import assert_close, pixels


@pytest.mark.once
def test_the_baseline_has_our_weights_and_our_outputs():
    ours, baseline = gmp.capsnet((28, 28, 1), 10), plain.capsnet((28, 28, 1), 10)
    baseline.set_weights(ours.get_weights())
    images = pixels(24, 28, 28, 1)
    assert_close(ours.predict_on_batch(images), baseline.predict_on_batch(images), 1e-3)


@pytest.mark.once
def test_the_benchmark_reports_every_variant_and_its_memory(monkeypatch, capsys):
    def run(*options):
        monkeypatch.setattr(sys, "argv", ["benchmarks", "predict-1", *options])
        main()
        return capsys.readouterr().out

    lines = run("--rounds", "1", "--no-memory").splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if "| predict-1" in line]
    assert [row[1] for row in rows] == ["plain", "ours"]
    assert all(len(row) == 6 and all(row) for row in rows)
    assert re.fullmatch(r"[1-9][\d,]+ \([\d,]+\)\n", run("--memory-of", "ours"))
