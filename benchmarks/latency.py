"""How long a user waits: for the command to start, for a second answer, and for a large page.

Run `python -m benchmarks.latency`. Each figure is measured in a process of its own.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw

_COMMAND = [sys.executable, "-m", "keras_gmpcaps"]
_ASK_TWICE = """
import sys, time, keras_gmpcaps as gmp
start = time.perf_counter()
classifier = gmp.Classifier.load(sys.argv[1])
for name in ("load and first answer", "second answer", "refusal of a page past the limit"):
    (row,) = classifier.predict(sys.argv[3 if "refusal" in name else 2])
    assert ("error" in row) == ("refusal" in name)
    print(f"| `{sys.argv[1]}`: {name} | {time.perf_counter() - start:.3f} | |")
    start = time.perf_counter()
"""


def _measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB."""
    start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, unit * usage.ru_maxrss / 1e6


def _report(title: str, command: list[str], rounds: int) -> None:
    seconds, peaks = zip(*(_measure(command) for _ in range(rounds)), strict=True)
    print(f"| {title} | {statistics.median(seconds):.2f} | {max(peaks):,.0f} |", flush=True)


def _page(path: Path, width: int, height: int) -> str:
    page = Image.new("L", (width, height), 245)
    zigzag = [((0.2 + 0.05 * n) * width, (0.4 + 0.2 * (n % 2)) * height) for n in range(12)]
    ImageDraw.Draw(page).line(zigzag, 30, width // 150)
    page.save(path)
    return str(path)


def main() -> None:
    print("| what | seconds | peak memory, MB |\n|---|---|---|")
    _report("`import keras`", [sys.executable, "-c", "import keras"], 3)
    for option in ("--help", "list"):
        _report(f"`gmpcaps {option}`", [*_COMMAND, option], 9)
    with tempfile.TemporaryDirectory() as folder:
        sizes = (550, 350), (8660, 5774), (7200, 7200)
        scan, large, past = (_page(Path(folder, f"{n}.png"), *x) for n, x in enumerate(sizes))
        for name in ("mnist_gmp", "cedar_gmp"):
            subprocess.run([sys.executable, "-c", _ASK_TWICE, name, scan, past], check=True)
        export = str(Path(folder, "export"))
        _measure([*_COMMAND, "export", "mnist_gmp", export, "--format", "onnx"])
        for title, model in ("`mnist_gmp`", "mnist_gmp"), ("its ONNX export", export):
            _report(f"`gmpcaps predict`, {title}", [*_COMMAND, "predict", model, scan], 3)
        title = "`gmpcaps predict cedar_gmp`, 50 million pixels"
        _report(title, [*_COMMAND, "predict", "cedar_gmp", large], 1)


if __name__ == "__main__":
    main()
