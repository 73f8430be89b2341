"""Times the variants of each case in turn, and measures each one's memory in its own process."""

import argparse
import statistics
import subprocess
import sys
import time

import keras

from benchmarks.speed import backend
from benchmarks.speed.cases import CASES, Step, Variant, matrix_product
from keras_gmpcaps.ops.backend import on_cpu
from keras_gmpcaps.utils.machine import hardware, versions

_COLUMNS = "case | variant | ms | speed-up (range) | first call, s | matmul rate | peak MB (step's)"


def _seconds(step: Step) -> float:
    start = time.perf_counter()
    backend.wait(step())
    return time.perf_counter() - start


def _time(variants: dict[str, Variant], rounds: int) -> dict[str, list[float]]:
    """The first call, which compiles, and then `rounds` more, after one to warm up."""
    steps = {name: variant.prepare() for name, variant in variants.items()}
    times = [{name: _seconds(step) for name, step in steps.items()} for _ in range(2 + rounds)]
    return {name: [row[name] for row in times[:1] + times[2:]] for name in steps}


def _print_memory(variant: Variant) -> None:
    backend.wait(keras.ops.zeros(()))
    before, step = backend.peak_bytes(), variant.prepare()
    for _ in range(2):
        _seconds(step)
    print(f"{backend.peak_bytes() / 1e6:,.0f} ({(backend.peak_bytes() - before) / 1e6:,.0f})")


def _memory(case: str, variant: str, dtype: str) -> str:
    options = case, "--dtype", dtype, "--memory-of", variant
    command = [sys.executable, "-m", "benchmarks.speed", *options]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def _report(case: str, rounds: int, memory: dict[tuple[str, str], str]) -> None:
    variants, matmul = CASES[case], matrix_product()
    times = _time(variants | {"matmul": matmul}, rounds)
    peak = matmul.multiplications / statistics.median(times["matmul"][1:])
    baseline = times[next(iter(variants))][1:]
    for name, variant in variants.items():
        first, *rest = times[name]
        ratios = [theirs / ours for theirs, ours in zip(baseline, rest, strict=True)]
        rate = variant.multiplications / statistics.median(rest)
        cells = [
            f"{1e3 * statistics.median(rest):,.1f}",
            f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})",
            f"{first:.1f}",
            f"{rate / peak:.0%} of {2 * peak / 1e9:,.0f} GFLOPS" if rate else "",
            memory.get((case, name), ""),
        ]
        print("|", " | ".join([case, name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--no-memory", action="store_true")
    parser.add_argument("--memory-of", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = options.cases or list(CASES)
    if not set(cases) <= set(CASES) or options.rounds < 1:
        parser.error(f"Give one or more rounds, and cases from: {', '.join(CASES)}")
    keras.config.set_dtype_policy("float32" if options.dtype == "float32" else "mixed_bfloat16")
    if options.memory_of:
        _print_memory(CASES[cases[0]][options.memory_of])
        return
    # First, while this process is small and holds no accelerator: a child inherits its peak.
    measured = [] if options.no_memory else [(case, name) for case in cases for name in CASES[case]]
    memory = {key: _memory(*key, options.dtype) for key in measured}
    print(f"{hardware(on_cpu())}, {options.dtype}, {versions(backend.NAME)}\n")
    print(f"| {_COLUMNS} |\n{'|---' * 7}|")
    for case in cases:
        _report(case, options.rounds, memory)


if __name__ == "__main__":
    main()
