"""How an audit's time and memory grow with the pictures, and how soon its page opens.

Run `python -m benchmarks.audit_size`. The features and the 32x32 pictures are generated. It needs
Chromium.
"""

import multiprocessing
import resource
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from keras_gmpcaps.auditing import page
from keras_gmpcaps.auditing.examples import Examples
from keras_gmpcaps.auditing.report import Opinions, Report, examine
from keras_gmpcaps.datasets import Split, open_source
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.utils.progress import Progress

_CLASSES, _KINDS, _FEATURES, _SHAPE = 10, 3, 768, (32, 32, 3)
_SCROLL = """async () => {
  const times = [];
  for (let frame = 0; frame < 120; frame++) {
    scrollBy(0, 120);
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, n) => time - times[n]);
}"""


def _examine(count: int) -> tuple[Report, float]:
    """A twentieth of the labels are wrong."""
    rng = np.random.default_rng(0)
    kinds = rng.integers(_CLASSES * _KINDS, size=count)
    features = rng.standard_normal((count, _FEATURES), "float32")
    features += rng.standard_normal((_CLASSES * _KINDS, _FEATURES), "float32")[kinds]
    labels = ((kinds + (rng.random(count) < 0.05)) % _CLASSES).astype("int32")
    files = np.array([f"train/{n}" for n in range(count)], object)
    data = Split(rng.integers(0, 256, (count, *_SHAPE), "uint8"), labels, files)
    names, start = list(map(str, range(_CLASSES))), time.perf_counter()
    examples, splits = Examples(data, features, True, True), np.full(count, "train")
    report = examine(examples, names, splits, Opinions(), lambda _: 0, Progress(False))
    return report, time.perf_counter() - start


def _finders(count: int) -> str:
    _examine(500)  # for the imports
    seconds, peak = _examine(count)[1], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"| all finders | {count:,} | {seconds:.1f} s, {peak * 1024 / 1e9:.2f} GB |"


def _page(count: int) -> str:
    data = (report := _examine(count)[0]).examples.data
    source = open_source((data.images, data.labels), None, report.names)
    about, opened = page.About("generated", source, InputSpec(input_shape=_SHAPE), []), []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page.write(report, about, Path(folder), Progress(False))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(7):
            tab, start = browser.new_page(), time.perf_counter()
            tab.goto(Path(folder, page.PAGE).as_uri(), wait_until="domcontentloaded")
            opened.append(time.perf_counter() - start)
            tab.click("nav >> text=Browse")
            tab.wait_for_selector(".cell")
        frame = np.quantile(tab.evaluate(_SCROLL), 0.95)
    figures = f"opens in {statistics.median(opened):.2f} s; 95% of frames within {frame:.0f} ms"
    return f"| the page | {count:,} | {figures} |"


def main() -> None:
    print("| what | pictures | figures |\n|---|---|---|")
    for measure, count in (_finders, 10_000), (_finders, 100_000), (_page, 5000), (_page, 50_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, count).result(), flush=True)


if __name__ == "__main__":
    main()
