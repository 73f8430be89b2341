import os
import sys
import warnings
from types import SimpleNamespace

import pytest

from keras_gmpcaps.utils import processes
from keras_gmpcaps.utils.errors import BadFiles, UserError
from keras_gmpcaps.utils.processes import Call

pytestmark = pytest.mark.once

# Makes our errors importable without the package's `__init__`, which takes seconds to import Keras.
_ERRORS = f"""
import sys, types
sys.modules["keras_gmpcaps"] = package = types.ModuleType("keras_gmpcaps")
package.__path__ = {sys.modules["keras_gmpcaps"].__path__!r}
from keras_gmpcaps.utils.errors import *
"""


def test_values_and_warnings_come_back():
    assert Call(os.getenv, "GIVEN", env={"GIVEN": "1"}).result() == "1"
    with pytest.warns(UserWarning, match="Mind"):
        Call(warnings.warn, "Mind").result()


@pytest.mark.parametrize(
    ("raised", "kind", "text"),
    [
        ("UserError('Wrong.')", UserError, "Wrong."),
        ("BadFiles('Two:', 'a', 'b')", BadFiles, "Two:\na\nb"),
        ("ValueError('A defect.')", ValueError, "A defect."),
        ("OSError(28, 'Full', 'here')", OSError, "[Errno 28] Full: 'here'"),
        ("__import__('zlib').error('Odd.')", RuntimeError, "error: Odd."),
    ],
)
def test_an_error_keeps_its_kind_and_says_where_it_was_raised(raised, kind, text):
    with pytest.raises(kind, match="In its own process") as caught:
        Call(exec, f"{_ERRORS}raise {raised}", {}).result()
    assert (type(caught.value), str(caught.value)) == (kind, text)


def test_a_crash_is_named():
    with pytest.raises(ChildProcessError, match="status 3"):
        Call(os._exit, 3).result()


@pytest.mark.skipif(sys.platform == "win32", reason="there it watches the process, not the pipe")
def test_it_ends_with_its_caller():
    call = Call(exec, "import time; time.sleep(60)", {})
    call._process.stdin.close()  # as the caller's death would
    with pytest.raises(ChildProcessError, match="status 1"):
        call.result()


def test_on_windows_it_waits_for_the_caller_and_leaves_stdin_alone(monkeypatch):
    events = []
    windows = SimpleNamespace(SYNCHRONIZE=0, INFINITE=0)
    windows.OpenProcess = lambda access, inherit, pid: f"process {pid}"
    windows.WaitForSingleObject = lambda handle, timeout: events.append(handle)
    monkeypatch.setitem(sys.modules, "_winapi", windows)
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(processes, "os", SimpleNamespace(_exit=events.append))
    processes._end_with(7)
    assert events == ["process 7", 1]
