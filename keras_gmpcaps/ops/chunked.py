"""One round of routing in bounded memory.

The votes are never formed: both of their uses are matrix products with the kernel. Children are
taken a cache-sized chunk at a time, and the backward pass recomputes each chunk's couplings.
Within a chunk the children `i` are the last axis, so that all other arithmetic is vectorised.
"""

import functools
import math
from collections.abc import Callable, Sequence

from keras import ops

from keras_gmpcaps.ops.backend import Tensor, on_cpu, scan

# The most numbers, for each image, in a chunk's (j,b,d,i) intermediates.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 12_288, 262_144
_FEWEST_CHILDREN = 32  # in a chunk; below this, vector units run half empty


def split(children: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
    """`(b,i,d)` and `(i,j,d,e)` as `n` chunks, `(n,b,d,i)` and `(n,j,e,d·i)`."""
    i, j, d, e = kernel.shape
    budget = _CPU_CHUNK if on_cpu() else _ACCELERATOR_CHUNK
    n = math.ceil(i / max(budget // (j * d), _FEWEST_CHILDREN))
    size = i if n == 1 else 8 * math.ceil(i / n / 8)
    n = math.ceil(i / size)
    if spare := n * size - i:  # zero children cast zero votes
        children = ops.pad(children, ((0, 0), (0, spare), (0, 0)))
        kernel = ops.pad(kernel, ((0, spare), (0, 0), (0, 0), (0, 0)))
    children = ops.transpose(ops.reshape(children, (-1, n, size, d)), (1, 0, 3, 2))
    # On torch a transpose is a strided view, and merging its axes is what lays it out anew.
    children = ops.reshape(ops.reshape(children, (n, -1, d * size)), (n, -1, d, size))
    kernel = ops.transpose(ops.reshape(kernel, (n, size, j, d, e)), (0, 2, 4, 3, 1))
    return children, ops.reshape(kernel, (n, j, e, d * size))


def even_sum(children: Tensor, kernel: Tensor) -> Tensor:
    """Eq. 1 in the first round, where every coupling is `1/j`. Returns `(j,b,e)`."""
    n, j, _, width = kernel.shape
    return ops.einsum("nbw,njew->jbe", ops.reshape(children, (n, -1, width)), kernel) / j


def coupled_sum(children: Tensor, kernel: Tensor, history: Tensor, exact: bool) -> Tensor:
    """Eq. 1 and 2, with the votes' agreement with `history` `(j,b,e)` as the logits."""

    @ops.custom_gradient
    def routed(children: Tensor, kernel: Tensor, history: Tensor) -> tuple[Tensor, Callable]:
        def gradient(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
            upstream = args[0] if upstream is None else upstream  # torch passes it by name
            # Unless they wait for `upstream`, XLA holds all rounds' couplings at once.
            step = functools.partial(_backward, history + 0 * upstream, upstream, exact)
            zeros = ops.zeros_like(history)
            d_history, (d_children, d_kernel) = scan(step, zeros, (children, kernel))
            return d_children, d_kernel, d_history

        step = functools.partial(_forward, history)
        return scan(step, ops.zeros_like(history), (children, kernel))[0], gradient

    return routed(children, kernel, history)


def _forward(history: Tensor, total: Tensor, chunk: Sequence[Tensor]) -> tuple[Tensor, list]:
    children, kernel = chunk
    couplings = _softmax(_dot(_expect(history, kernel, children), children))
    return total + ops.matmul(_weigh(couplings, children), _flip(kernel)), []


def _backward(
    history: Tensor, d_sum: Tensor, exact: bool, d_history: Tensor, chunk: Sequence[Tensor]
) -> tuple[Tensor, list]:
    children, kernel = chunk
    expected, d_weighted = _expect(history, kernel, children), _expect(d_sum, kernel, children)
    couplings = _softmax(_dot(expected, children))
    d_children = couplings[:, :, None] * d_weighted
    d_kernel = ops.matmul(_flip(d_sum), _weigh(couplings, children))
    if exact:
        d_couplings = _dot(d_weighted, children)
        d_logits = couplings * (d_couplings - _total(couplings * d_couplings))
        d_expected = _weigh(d_logits, children)
        d_children = d_children + d_logits[:, :, None] * expected
        d_kernel = d_kernel + ops.matmul(_flip(history), d_expected)
        d_history = d_history + ops.matmul(d_expected, _flip(kernel))
    return d_history, [_total(d_children), d_kernel]


def _expect(parents: Tensor, kernel: Tensor, children: Tensor) -> Tensor:
    """The parents `(j,b,e)` carried back into each child's space, `(j,b,d,i)`."""
    return ops.reshape(ops.matmul(parents, kernel), (kernel.shape[0], -1, *children.shape[1:]))


def _weigh(weights: Tensor, children: Tensor) -> Tensor:
    """Weights `(j,b,i)` times children `(b,d,i)`, as `(j,b,d·i)`."""
    _, d, i = children.shape
    return ops.reshape(weights[:, :, None] * children, (weights.shape[0], -1, d * i))


def _dot(expected: Tensor, children: Tensor) -> Tensor:
    """`(j,b,d,i)` and `(b,d,i)` to `(j,b,i)`."""
    return ops.sum(expected * children, axis=2)


def _softmax(logits: Tensor) -> Tensor:
    weights = ops.exp(logits - ops.max(logits, axis=0))
    return weights / _total(weights)


def _total(x: Tensor) -> Tensor:
    """The sum over the parents, as a matrix product: XLA's reduction is ten times slower here."""
    j = x.shape[0]
    total = ops.matmul(ops.ones((1, j), x.dtype), ops.reshape(x, (j, -1)))
    return ops.reshape(total, (-1, *x.shape[2:]))


def _flip(x: Tensor) -> Tensor:
    return ops.transpose(x, (0, 2, 1))
