import pytest

import keras_gmpcaps as gmp
from benchmarks import plain
from helpers import ROOT, assert_close, pixels, python


@pytest.mark.once
def test_the_baseline_has_our_weights_and_our_outputs():
    ours, baseline = gmp.capsnet((28, 28, 1), 10), plain.capsnet((28, 28, 1), 10)
    baseline.set_weights(ours.get_weights())
    images = pixels(24, 28, 28, 1)
    assert_close(ours.predict_on_batch(images), baseline.predict_on_batch(images), 1e-3)


@pytest.mark.once
def test_the_benchmark_reports_every_variant():
    out = python("-m", "benchmarks", "predict-1", "--rounds", "1", backend="torch", cwd=ROOT).stdout
    rows = [line.strip("| ").split(" | ") for line in out.splitlines() if "| predict-1" in line]
    assert [row[1] for row in rows] == ["plain", "ours"]
    assert all(len(row) == 7 and all(row) for row in rows)
