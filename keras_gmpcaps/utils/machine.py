"""What a figure was measured on."""

import importlib
import os
import platform

import keras


def cores() -> int:
    """Those that this process may use, which a scheduler can limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware(on_cpu: bool) -> str:
    cpu = f"{cores()} {platform.machine()} CPU core" + "s" * (cores() != 1)
    return cpu if on_cpu else f"{cpu} and an accelerator"


def versions() -> dict[str, str]:
    backend = keras.backend.backend()
    return {
        "python": platform.python_version(),
        "keras": keras.__version__,
        backend: str(importlib.import_module(backend).__version__),
    }
