"""Photographs a second, from JPEG files to labels, beside transformers on the same backbone.

Run `python -m benchmarks.throughput MODEL FOLDER`, with a trained `photos_gmp` and class folders of
JPEG files. It needs transformers. Each way has its own process, and they take turns.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import keras_gmpcaps as gmp

_WAYS = "transformers in float32", "transformers in bfloat16", "ours in float32", "ours", "explain"
_BATCH, _ROUNDS = 32, 5
_label: Callable[[Sequence[Path]], list]  # of the process's own way


def _transformers(model: str, dtype: str) -> Callable[[Sequence[Path]], list]:
    """Its head is untrained, so only its time counts."""
    import torch
    import transformers

    rows, columns, _ = gmp.zoo.info(model).recipe.input_shape
    size, name = {"height": rows, "width": columns}, "facebook/dinov2-small"
    processor = transformers.BitImageProcessorPil(size=size, do_center_crop=False)
    network = transformers.Dinov2ForImageClassification.from_pretrained(name, dtype=dtype).eval()

    @torch.inference_mode()
    def label(files: Sequence[Path]) -> list:
        found = []
        for start in range(0, len(files), _BATCH):
            pictures = [Image.open(x).convert("RGB") for x in files[start : start + _BATCH]]
            pixels = processor(pictures, return_tensors="pt").pixel_values.to(network.dtype)
            found += network(pixels).logits.argmax(1).tolist()
        return found

    return label


def _prepare(way: str, model: str) -> None:
    global _label
    if way.startswith("transformers"):
        _label = _transformers(model, way.rpartition(" ")[2])
        return
    if way.endswith("float32"):
        os.environ["GMPCAPS_PRECISION"] = "float32"
    classifier = gmp.Classifier.load(model)
    ask = classifier.explain if way == "explain" else classifier.predict
    _label = lambda files: [row["nearest"] for row in ask(files)]  # noqa: E731


def _timed(files: Sequence[Path]) -> tuple[float, list]:
    start, labels = time.perf_counter(), _label(files)
    return time.perf_counter() - start, labels


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.throughput", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pictures", type=int, default=128, help="in each round")
    options, spawn = parser.parse_args(), multiprocessing.get_context("spawn")
    files = np.random.default_rng(0).permutation(np.array(sorted(options.folder.rglob("*.jpg"))))
    warm_up, *rounds = files[: (1 + _ROUNDS) * options.pictures].reshape(1 + _ROUNDS, -1).tolist()
    workers = {x: ProcessPoolExecutor(1, spawn, _prepare, (x, options.model)) for x in _WAYS}
    runs = [{x: workers[x].submit(_timed, y).result() for x in _WAYS} for y in (warm_up, *rounds)]
    truth = [file.parent.name for own in rounds for file in own]
    labels = {way: np.concatenate([run[way][1] for run in runs[1:]]) for way in _WAYS}
    print(
        "| way | pictures a second | speed-up (range) | right | as in float32 |\n"
        + "|---" * 5
        + "|"
    )
    for way in _WAYS:
        rate = options.pictures / statistics.median(run[way][0] for run in runs[1:])
        ratios = [run[_WAYS[0]][0] / run[way][0] for run in runs[1:]]
        speed_up = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        others = () if way.startswith("transformers") else (truth, labels["ours in float32"])
        shares = (f"{np.mean(labels[way] == x):.2%}" for x in others)
        print("|", " | ".join([way, f"{rate:.1f}", speed_up, *shares]), "|")


if __name__ == "__main__":
    main()
