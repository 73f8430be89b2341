"""Dynamic routing: as the paper prints it, and two faster ways to the same values and gradients.

In a batch the votes are never formed: both of their uses are matrix products with the kernel.
Children are taken a cache-sized chunk at a time, and the backward pass recomputes each chunk's
couplings. There the batch `b` is the last axis, so that all other arithmetic is vectorised however
few children a chunk has, and the kernel is rearranged only a chunk at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from keras_gmpcaps.ops.backend import USUAL_BATCH, Tensor, fused, is_portable, on_cpu, scan
from keras_gmpcaps.ops.vectors import squash_sums, widen
from keras_gmpcaps.utils.errors import UserError

_FEW_IMAGES, _FEW_PRODUCTS, _FEW_DIMENSIONS = 4, 2**24, 32
# The most numbers in a chunk's (j,i,d,b) intermediates.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**19, 2**24
_FEWEST_CHILDREN = 8  # in a chunk; with fewer, adding up its parents is most of the work


def plain_routing(
    children: Tensor,
    kernel: Tensor,
    num_iterations: int = 3,
    *,
    gain: float = 1.0,
    exact_gradients: bool = True,
    offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Eq. 1 and 2 as printed. Returns the parents `(b,j,e)` and the last couplings `(b,i,j)`."""
    votes = ops.einsum("bid,ijde->bije", children, kernel)  # Eq. 1
    logits = ops.zeros_like(votes[..., 0])
    for remaining in reversed(range(num_iterations)):
        couplings = ops.softmax(logits, axis=2)  # Eq. 2: a child shares itself among the parents
        if not exact_gradients:
            couplings = ops.stop_gradient(couplings)
        parents = squash_sums(ops.einsum("bij,bije->bje", couplings, votes), gain, offset)
        if remaining:
            logits = logits + ops.einsum("bije,bje->bij", votes, parents)
    return parents, couplings


def dynamic_routing(
    children: Tensor,
    kernel: Tensor,
    num_iterations: int = 3,
    *,
    gain: float = 1.0,
    exact_gradients: bool = True,
    offset: float = 0.0,
) -> Tensor:
    """Routes child capsules to parent capsules by agreement (Sabour, Frosst and Hinton 2017).

    Child `i` casts the vote `û_ij = W_ij u_i` for parent `j`. Each round takes the couplings
    `c_ij = softmax_j(b_ij)` and the parents `v_j = squash(gain * Σ_i c_ij û_ij)`, and adds
    `û_ij · v_j` to `b_ij`, which starts at zero (Eq. 1 to 3 of Abbassi et al.). A large batch is
    routed a few children at a time, so its votes are never all in memory.

    Examples:
        >>> tuple(dynamic_routing(ops.ones((2, 5, 4)), ops.ones((5, 3, 4, 6))).shape)
        (2, 3, 6)

    Args:
        children: `(batch, children, child_dim)`.
        kernel: `(children, parents, child_dim, parent_dim)`, a matrix for each pair.
        num_iterations: Rounds of routing. With one, all couplings are equal.
        gain: Multiplies each parent's weighted sum before the squash.
        exact_gradients: `False` treats the couplings as constants, so that only the last round
            carries gradients. The values stay the same.
        offset: The length of a constant vector that is then added to that sum.

    Returns:
        The parents, `(batch, parents, parent_dim)`, in at least float32.
    """
    children, kernel = widen(children), widen(kernel)
    shapes = tuple(children.shape), tuple(kernel.shape)
    if tuple(map(len, shapes)) != (3, 4) or shapes[0][1:] != shapes[1][::2]:
        raise UserError(
            "Routing needs children (batch, i, d) and a kernel (i, j, d, e) with the same i and d. "
            f"Received: children {shapes[0]}, kernel {shapes[1]}"
        )
    if num_iterations < 1:
        raise UserError(f"`num_iterations` must be at least 1. Received: {num_iterations}")
    route = _route_votes if _is_light(*shapes) else _route_chunks
    return route(children, kernel, num_iterations, float(gain), float(offset), exact_gradients)


def _is_light(children: tuple, kernel: tuple) -> bool:
    """Whether it pays to form the votes: for a few images, and in an export, which serves few."""
    (batch, _, d), (i, j, _, e) = children, kernel
    is_few = is_portable() or (isinstance(batch, int) and batch <= _FEW_IMAGES)
    return is_few and i * j * j * e <= _FEW_PRODUCTS and d <= _FEW_DIMENSIONS


@fused
def _route_votes(
    children: Tensor, kernel: Tensor, rounds: int, gain: float, offset: float, exact: bool
) -> Tensor:
    """One pass over the kernel, where `_route_chunks` makes two in each round.

    All parents' votes are one matrix, and `own` picks each one's columns. That is `j` times the
    multiplications, but one large product is quicker than `j` thin ones.
    """
    i, j, d, e = kernel.shape
    by_child = ops.reshape(ops.transpose(kernel, (0, 2, 1, 3)), (i, d, j * e))
    votes = ops.transpose(ops.transpose(children, (1, 0, 2)) @ by_child, (1, 0, 2))
    own = ops.cast(np.eye(j, dtype="float32")[..., None], votes.dtype)

    def parents_of(sums: Tensor) -> Tensor:
        return squash_sums(ops.reshape(sums, (-1, j, e)), gain, offset)

    history = parents = parents_of(ops.full((1, 1, i), 1 / j, votes.dtype) @ votes)
    for _ in range(rounds - 1):
        apart = ops.reshape(own * ops.reshape(history, (-1, 1, j, e)), (-1, j, j * e))
        logits = apart @ ops.transpose(votes, (0, 2, 1))
        couplings = ops.softmax(logits if exact else ops.stop_gradient(logits), axis=1)
        parents = parents_of(ops.sum(own * ops.reshape(couplings @ votes, (-1, j, j, e)), axis=1))
        history = history + parents
    return parents


def _route_chunks(
    children: Tensor, kernel: Tensor, rounds: int, gain: float, offset: float, exact: bool
) -> Tensor:
    """The parents `(b,j,e)` that `plain_routing` gives."""
    children, kernel = split(children, kernel)
    _, _, j, _, e = kernel.shape
    zeros = ops.zeros((j, e, 1), kernel.dtype) * ops.stop_gradient(children[0, 0, 0])
    # In the first round every coupling is 1/j. Agreement is linear in the parents, so the logits
    # of a later round are the votes' agreement with `history`, the sum of all earlier parents.
    history = parents = _squash(_summed(_EVEN, children, kernel, zeros) / j, gain, offset)
    for _ in range(rounds - 1):
        if not exact:
            history = ops.stop_gradient(history)
        parents = _squash(_summed(_COUPLED[bool(exact)], children, kernel, history), gain, offset)
        history = history + parents
    return ops.transpose(parents, (2, 0, 1))


@fused
def _squash(sums: Tensor, gain: float, offset: float) -> Tensor:
    return ops.swapaxes(squash_sums(ops.swapaxes(sums, 1, 2), gain, offset), 1, 2)


def split(children: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
    """`(b,i,d)` and `(i,j,d,e)` as `n` chunks, `(n,i,d,b)` and `(n,i,j,d,e)`."""
    i, j, d, e = kernel.shape
    batch = children.shape[0] if isinstance(children.shape[0], int) else USUAL_BATCH
    budget = _CPU_CHUNK if on_cpu() else _ACCELERATOR_CHUNK
    most = min(max(budget // max(j * d * batch, 1), _FEWEST_CHILDREN), i)
    size = next((size for size in range(most, most // 2, -1) if i % size == 0), most)
    if spare := -i % size:  # zero children cast zero votes
        children = ops.pad(children, ((0, 0), (0, spare), (0, 0)))
        kernel = ops.pad(kernel, ((0, spare), (0, 0), (0, 0), (0, 0)))
    n = math.ceil(i / size)
    # On torch a transpose is a strided view, and merging its axes is what lays it out anew.
    children = ops.reshape(ops.transpose(children, (1, 2, 0)), (-1,))
    return ops.reshape(children, (n, size, d, -1)), ops.reshape(kernel, (n, size, j, d, e))


def _summed(steps: tuple[Callable, Callable], *tensors: Tensor) -> Tensor:
    """A round's sums `(j,e,b)`. `steps` give one chunk's share of them, and its gradients.

    Each pass is compiled apart. A compiled whole would copy the kernel for its backward pass.
    """

    @ops.custom_gradient
    def summed(children: Tensor, kernel: Tensor, history: Tensor) -> tuple[Tensor, Callable]:
        def gradient(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
            upstream = args[0] if upstream is None else upstream  # torch passes it by name
            return _backward_pass(steps[1], children, kernel, history, upstream)

        return _forward_pass(steps[0], children, kernel, history), gradient

    return summed(*tensors)


@fused
def _forward_pass(step: Callable, children: Tensor, kernel: Tensor, history: Tensor) -> Tensor:
    def add(total: Tensor, chunk: Sequence[Tensor]) -> tuple[Tensor, list]:
        return total + step(history, *chunk), []

    return scan(add, ops.zeros_like(history), (children, kernel))[0]


@fused
def _backward_pass(
    step: Callable, children: Tensor, kernel: Tensor, history: Tensor, d_sum: Tensor
) -> tuple[Tensor, ...]:
    # Unless they wait for `d_sum`, XLA holds all rounds' couplings at once.
    step = functools.partial(step, history + 0 * d_sum, d_sum)
    d_history, (d_children, d_kernel) = scan(step, ops.zeros_like(history), (children, kernel))
    return d_children, d_kernel, d_history


def _even_forward(_: Tensor, children: Tensor, kernel: Tensor) -> Tensor:
    i, j, d, e = kernel.shape
    sums = ops.transpose(_by_child(kernel)) @ ops.reshape(children, (i * d, -1))
    return ops.reshape(sums, (j, e, -1))


def _even_backward(
    _: Tensor, d_sum: Tensor, unused: Tensor, chunk: Sequence[Tensor]
) -> tuple[Tensor, list]:
    children, kernel = chunk
    i, j, d, e = kernel.shape
    d_sum = ops.reshape(d_sum, (j * e, -1))
    d_children = ops.reshape(_by_child(kernel) @ d_sum, (i, d, -1))
    d_kernel = ops.reshape(ops.reshape(children, (i * d, -1)) @ ops.transpose(d_sum), (i, d, j, e))
    return unused, [d_children, ops.transpose(d_kernel, (0, 2, 1, 3))]


def _forward(history: Tensor, children: Tensor, kernel: Tensor) -> Tensor:
    kernel = _by_parent(kernel)
    couplings = _softmax(_dot(_expect(history, kernel, children), children))
    return _flip(kernel) @ _weigh(couplings, children)


def _backward(
    exact: bool, history: Tensor, d_sum: Tensor, d_history: Tensor, chunk: Sequence[Tensor]
) -> tuple[Tensor, list]:
    children, kernel = chunk[0], _by_parent(chunk[1])
    expected, d_weighted = _expect(history, kernel, children), _expect(d_sum, kernel, children)
    couplings = _softmax(_dot(expected, children))
    d_children = couplings[:, :, None] * d_weighted
    d_kernel = _weigh(couplings, children) @ _flip(d_sum)
    if exact:
        d_couplings = _dot(d_weighted, children)
        d_logits = couplings * (d_couplings - _total(couplings * d_couplings))
        d_expected = _weigh(d_logits, children)
        d_children = d_children + d_logits[:, :, None] * expected
        d_kernel = d_kernel + d_expected @ _flip(history)
        d_history = d_history + _flip(kernel) @ d_expected
    i, j, d, e = chunk[1].shape
    d_kernel = ops.transpose(ops.reshape(d_kernel, (j, i, d, e)), (1, 0, 2, 3))
    return d_history, [_total(d_children), d_kernel]


def _by_child(kernel: Tensor) -> Tensor:
    """`(i,j,d,e)` as `(i·d, j·e)`."""
    i, j, d, e = kernel.shape
    return ops.reshape(ops.transpose(kernel, (0, 2, 1, 3)), (i * d, j * e))


def _by_parent(kernel: Tensor) -> Tensor:
    """`(i,j,d,e)` as `(j, i·d, e)`."""
    i, j, d, e = kernel.shape
    return ops.reshape(ops.transpose(kernel, (1, 0, 2, 3)), (j, i * d, e))


def _expect(parents: Tensor, kernel: Tensor, children: Tensor) -> Tensor:
    """The parents `(j,e,b)` carried back into each child's space, `(j,i,d,b)`."""
    return ops.reshape(kernel @ parents, (kernel.shape[0], *children.shape[:2], -1))


def _weigh(weights: Tensor, children: Tensor) -> Tensor:
    """Weights `(j,i,b)` times children `(i,d,b)`, as `(j, i·d, b)`."""
    i, d, _ = children.shape
    return ops.reshape(weights[:, :, None] * children, (weights.shape[0], i * d, -1))


def _dot(expected: Tensor, children: Tensor) -> Tensor:
    """`(j,i,d,b)` and `(i,d,b)` to `(j,i,b)`."""
    return ops.sum(expected * children, axis=2)


def _softmax(logits: Tensor) -> Tensor:
    weights = ops.exp(logits - ops.max(logits, axis=0))
    return weights / _total(weights)


def _total(x: Tensor) -> Tensor:
    """The sum over the parents, as a matrix product: XLA's reduction is ten times slower here."""
    j = x.shape[0]
    total = ops.ones((1, j), x.dtype) @ ops.reshape(x, (j, -1))
    return ops.reshape(total, (*x.shape[1:-1], -1))


def _flip(x: Tensor) -> Tensor:
    return ops.transpose(x, (0, 2, 1))


_EVEN = _even_forward, _even_backward
_COUPLED = {exact: (_forward, functools.partial(_backward, exact)) for exact in (False, True)}
