"""A large-kernel convolution as matrix products in the frequency domain.

A stride `s` becomes stride 1 over `s²` interleaved phases, which join the channels. A discrete
Fourier transform then turns the correlation into one product for each frequency. Conjugate
frequencies are computed once, and a complex product takes three real ones. For the 9x9 primary
convolution of the 2017 network that is a fifth of the multiplications.
"""

import functools
import math

import numpy as np
from keras import backend, ops

from keras_gmpcaps.ops.backend import Tensor, is_portable, on_cpu

Pair = tuple[int, int]

_MOST_NUMBERS = 2**28  # in the transformed kernel, or in a transform
_MEMORY_COST = 64  # multiplications that take as long as writing and reading back one number


def convolve(images: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """A channels-last convolution without padding, by whichever method is faster."""

    def direct() -> Tensor:
        return ops.conv(images, kernel, stride, data_format="channels_last")

    def spectral() -> Tensor:
        return spectral_convolution(images, kernel, stride)

    fixed = None not in tuple(images.shape)[1:]
    single = backend.standardize_dtype(images.dtype) == "float32"
    if not (fixed and single and on_cpu()) or is_portable():
        return direct()
    threshold = break_even_batch(tuple(images.shape[1:3]), tuple(kernel.shape), stride)
    if threshold is None:
        return direct()
    batch = ops.shape(images)[0]
    if isinstance(batch, int):
        return spectral() if batch >= threshold else direct()
    if backend.backend() == "jax":  # a symbolic size, in shape inference or export
        return direct()
    return ops.cond(batch >= threshold, spectral, direct)


def break_even_batch(size: Pair, kernel_shape: tuple[int, ...], stride: int) -> int | None:
    """The batch size from which transforming the kernel pays, or None if it never does."""
    *window, channels, filters = kernel_shape
    taps, outputs, grid = map(math.prod, _geometry(size, (window[0], window[1]), stride))
    products, phases = 1.5 * grid, channels * stride**2
    if products * max(phases * filters, grid) > _MOST_NUMBERS:
        return None
    direct = outputs * math.prod(kernel_shape)
    spectral = products * (phases * (filters + grid + _MEMORY_COST) + filters * outputs)
    if direct < 2 * spectral:
        return None
    return math.ceil(products * phases * filters * (taps + _MEMORY_COST) / (direct - spectral))


def spectral_convolution(images: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """`(b,h,w,c)` and a kernel `(rows,columns,c,f)` to what `keras.ops.conv` gives."""
    *window, channels, filters = kernel.shape
    taps, outputs, grid = _geometry(images.shape[1:3], (window[0], window[1]), stride)
    image_basis, kernel_basis, output_basis = _bases(taps, outputs, grid)
    products, phases = len(image_basis), channels * stride**2

    x = _resize(images, 1, grid, stride)
    x = ops.reshape(x, (-1, grid[0], stride, grid[1], stride, channels))
    x = ops.reshape(ops.transpose(x, (1, 3, 0, 2, 4, 5)), (math.prod(grid), -1))
    x = ops.reshape(ops.matmul(image_basis, x), (products, -1, phases))

    w = _resize(kernel, 0, taps, stride)
    w = ops.reshape(w, (taps[0], stride, taps[1], stride, channels * filters))
    w = ops.reshape(ops.transpose(w, (0, 2, 1, 3, 4)), (math.prod(taps), -1))
    w = ops.reshape(ops.matmul(kernel_basis, w), (products, phases, filters))

    y = ops.matmul(output_basis, ops.reshape(ops.matmul(x, w), (products, -1)))
    return ops.transpose(ops.reshape(y, (*outputs, -1, filters)), (2, 0, 1, 3))


def _geometry(size: Pair, window: Pair, stride: int) -> tuple[Pair, Pair, Pair]:
    """Rows and columns of one phase of the kernel, of the output, and of one phase of the input."""
    taps = math.ceil(window[0] / stride), math.ceil(window[1] / stride)
    outputs = (size[0] - window[0]) // stride + 1, (size[1] - window[1]) // stride + 1
    return taps, outputs, (outputs[0] + taps[0] - 1, outputs[1] + taps[1] - 1)


def _resize(x: Tensor, axis: int, phase: Pair, stride: int) -> Tensor:
    """Crop or zero-pad the two axes from `axis` on, to whole phases."""
    for at, size in enumerate((phase[0] * stride, phase[1] * stride), axis):
        if x.shape[at] > size:
            x = x[(slice(None),) * at + (slice(size),)]
        elif x.shape[at] < size:
            x = ops.pad(x, [(0, size - x.shape[at] if a == at else 0) for a in range(4)])
    return x


@functools.cache
def _bases(taps: Pair, outputs: Pair, grid: Pair) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Real matrices such that `output = O @ ((I @ image) * (K @ kernel))`."""
    rows, columns = np.indices(grid)
    image, kernel, output = [], [], []
    for u, v in np.ndindex(grid):
        conjugate = (-u % grid[0], -v % grid[1])
        angle = 2 * np.pi * (u * rows / grid[0] + v * columns / grid[1])
        cos, sin = np.cos(angle), np.sin(angle)
        if conjugate == (u, v):
            image += [cos]
            kernel += [cos]
            output += [cos]
        elif conjugate > (u, v):
            image += [cos, sin, cos + sin]
            kernel += [cos, sin, sin - cos]
            output += [2 * (cos - sin), 2 * (cos + sin), -2 * sin]

    def matrix(basis: list[np.ndarray], size: Pair) -> np.ndarray:
        return np.array(basis, "float32")[:, : size[0], : size[1]].reshape(len(basis), -1)

    inverse = np.ascontiguousarray(matrix(output, outputs).T) / np.float32(rows.size)
    return matrix(image, grid), matrix(kernel, taps), inverse
