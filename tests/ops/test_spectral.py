import pytest
from keras import ops

from helpers import assert_close, random, value_and_gradients
from keras_gmpcaps.ops import spectral


@pytest.mark.parametrize(
    ("size", "window", "stride"),
    [((20, 20), (9, 9), 2), ((13, 18), (5, 7), 1), ((17, 22), (8, 4), 3), ((9, 9), (9, 9), 2)],
)
def test_values_and_gradients_match_the_direct_convolution(size, window, stride):
    method = spectral.spectral_convolution
    images, kernel = random(2, *size, 3), random(*window, 3, 5, seed=1)
    expected = ops.convert_to_numpy(ops.conv(images, kernel, stride))
    assert_close(method(images, kernel, stride), expected)
    probe = ops.array(random(*expected.shape, seed=2))
    ours, direct = (
        value_and_gradients(lambda x, w, f=f: ops.sum(f(x, w, stride) * probe), images, kernel)[1]
        for f in (method, ops.conv)
    )
    for got, wanted in zip(ours, direct, strict=True):
        assert_close(got, wanted)


def test_only_large_kernels_and_batches_take_the_spectral_path():
    assert 1 < spectral.break_even_batch((20, 20), (9, 9, 256, 256), 2) < 32
    assert spectral.break_even_batch((7, 7), (3, 3, 64, 64), 2) is None
    assert spectral.break_even_batch((200, 200), (9, 9, 256, 256), 2) is None  # too much memory
