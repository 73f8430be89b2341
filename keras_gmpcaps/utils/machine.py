"""The machine: what a figure was measured on, and how it hands out memory."""

import ctypes
import functools
import importlib
import os
import platform
from pathlib import Path


def cores() -> int:
    """Those that this process may use, which a scheduler can limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def has_bfloat16() -> bool:
    """Whether the CPU multiplies in bfloat16, as recent Xeons and Zen 4 do. Only Linux is asked."""
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()


@functools.cache
def keep_freed_memory() -> None:
    """Have glibc keep what a training step frees, for the rest of the process.

    Otherwise it can give the step's tensors back to the system, and fault them in again for the
    next step. That can double a step's time. It cannot be undone, so only our own processes call
    this, and never the library in a user's.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, most_mapped = -1, -2, -4  # from malloc.h
        for setting, value in (trim_threshold, 2**29), (top_pad, 2**26), (most_mapped, 0):
            ctypes.CDLL(None).mallopt(setting, value)


def hardware(on_cpu: bool) -> str:
    cpu = f"{cores()} {platform.machine()} CPU core" + "s" * (cores() != 1)
    return cpu if on_cpu else f"{cpu} and an accelerator"


def versions(backend: str) -> dict[str, str]:
    return {
        "python": platform.python_version(),
        "keras": importlib.import_module("keras").__version__,
        backend: str(importlib.import_module(backend).__version__),
    }
