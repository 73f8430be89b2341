"""Pictures are read from many threads at once, and the process is left as it was."""

import ctypes
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from helpers import signature
from keras_gmpcaps.images import InputSpec, pages, reading
from keras_gmpcaps.utils import machine

pytestmark = pytest.mark.once

SPEC = InputSpec(input_shape=(16, 16, 1), preprocessing="ink")


def started(files):
    names = [page for file in files for page in pages.of(file)]
    return reading.preprocess_in_threads(
        ((name, reading.start_reading(name, SPEC)) for name in names), SPEC
    )


def read_all(files):
    return np.stack([pixels() for _, pixels in started(files)])


@pytest.fixture
def two_blas_threads():
    """Set from a thread that then ends, since no other may change the limit while it lives."""
    with ThreadPoolExecutor(1) as pool:
        limits = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    limits.restore_original_limits()


def test_eight_threads_get_the_same_pixels_and_leave_no_setting_behind(tmp_path, two_blas_threads):
    files = [tmp_path / name for name in ("a.pdf", "b.pdf", "c.tif", "d.jpg", "e.png")]
    for number, file in enumerate(files):
        signature(number).save(file)
    expected = read_all(files)
    before = threadpool_info(), list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(read_all, [files] * 16):
            assert np.array_equal(result, expected)
    waiting = started(files[:1])
    next(waiting)[1]()  # the caller's own code runs between pictures
    assert (threadpool_info(), warnings.filters) == before


def test_reading_a_scan_leaves_the_allocator_alone(monkeypatch):
    reading.read(signature(0), SPEC)  # imports all that it needs
    machine.keep_freed_memory.cache_clear()
    monkeypatch.setattr(ctypes, "CDLL", lambda *_: pytest.fail("It calls the C library."))
    assert reading.read(signature(0), SPEC).max() == 255
