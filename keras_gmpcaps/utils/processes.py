"""A function called in a Python process of its own, which ends when its caller does.

That is the only way to change Keras's backend, or to get back all the memory of a compiled model.
Unlike `multiprocessing`, this sets the environment first and does not import the caller's script.
"""

import contextlib
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from keras_gmpcaps.utils import machine


class Call:
    """Starts `function(*args)`, with `env` added to its environment. It prints to stderr."""

    def __init__(
        self, function: Callable, *args: Any, env: Mapping[str, str] = {}, quiet: bool = False
    ) -> None:
        process: Any = subprocess.Popen(
            [sys.executable, "-P", __file__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                **env,
            },
        )
        self._process, self.pid = process, process.pid
        with contextlib.suppress(BrokenPipeError):  # `result` reports it
            pickle.dump((function, args), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()

    def result(self) -> Any:
        """Wait for the function's value or its exception. A crash is a `ChildProcessError`."""
        try:
            value, error, notes = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            raise ChildProcessError(f"Its process {how}, perhaps for lack of memory.") from None
        finally:
            self.stop()
        for note in notes:
            warnings.warn(note, stacklevel=2)
        if error:
            raise error
        return value

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()


class QuietTensorFlow:
    """Mutes the import of TensorFlow, whose native code writes notes that no setting turns off."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "tensorflow" else None
        if spec and spec.loader:
            spec.loader.exec_module = _muted()(spec.loader.exec_module)
        return spec


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    with Path(os.devnull).open("wb") as null, os.fdopen(os.dup(2), "wb") as original:
        os.dup2(null.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)


def _serve(caller: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to act on
    gc.set_threshold(100_000)  # these as in the command
    machine.keep_freed_memory()
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        sys.meta_path.insert(0, QuietTensorFlow())
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    function, args = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with, args=[caller], daemon=True).start()
    value, error = None, None
    with warnings.catch_warnings(record=True) as notes:
        try:
            value = function(*args)
        except Exception as raised:
            error = _portable(raised)
    with answer:
        pickle.dump((value, error, [str(note.message) for note in notes]), answer)


def _portable(raised: Exception) -> Exception:
    """Neither a traceback nor a library's own class survives pickling."""
    plain = type(raised).__module__ in ("builtins", "keras_gmpcaps.utils.errors")
    error = raised if plain else RuntimeError(f"{type(raised).__name__}: {raised}")
    error.add_note("In its own process:\n" + "".join(traceback.format_tb(raised.__traceback__)))
    return error


def _end_with(caller: int) -> None:
    if sys.platform == "win32":  # there, a blocked read of stdin hangs the import of NumPy
        import _winapi

        with contextlib.suppress(OSError):  # the caller has gone already
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, caller)
            _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        os.read(0, 1)  # returns when the pipe closes
    os._exit(1)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
