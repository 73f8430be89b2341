"""Dynamic routing (Eq. 1-3): the plain formulation, and the fast one that users get."""

import numpy as np
from keras import ops

from keras_gmpcaps.ops import chunked
from keras_gmpcaps.ops.backend import Tensor, each_product, fused, is_portable
from keras_gmpcaps.ops.vectors import squash, widen
from keras_gmpcaps.utils.errors import UserError

_FEW_IMAGES, _FEW_PRODUCTS, _FEW_DIMENSIONS = 4, 2**24, 32


def plain_routing(
    children: Tensor,
    kernel: Tensor,
    num_iterations: int = 3,
    *,
    gain: float = 1.0,
    exact_gradients: bool = True,
    offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The reference for `dynamic_routing`: the parents `(b,j,e)` and last couplings `(b,i,j)`."""
    votes = ops.einsum("bid,ijde->bije", children, kernel)  # Eq. 1
    logits = ops.zeros_like(votes[..., 0])
    for remaining in reversed(range(num_iterations)):
        couplings = ops.softmax(logits, axis=2)  # Eq. 2: a child shares itself among the parents
        if not exact_gradients:
            couplings = ops.stop_gradient(couplings)
        parents = _parents(ops.einsum("bij,bije->bje", couplings, votes), gain, offset)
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
    """Route child capsules to parent capsules by agreement (Eq. 1-3), in at least float32.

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
        The parents, `(batch, parents, parent_dim)`.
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


def _parents(sums: Tensor, gain: float, offset: float) -> Tensor:
    """Eq. 3, of Eq. 1's weighted sums."""
    return squash(gain * sums + offset / sums.shape[-1] ** 0.5 if offset else gain * sums)


@fused
def _route_votes(
    children: Tensor, kernel: Tensor, rounds: int, gain: float, offset: float, exact: bool
) -> Tensor:
    """One pass over the kernel, where `_route_chunks` makes two in each round.

    All parents' votes are one matrix, and `own` picks each one's columns. That is `j` times the
    multiplications, but one large product is quicker than `j` thin ones.
    """
    i, j, _, e = kernel.shape
    votes = ops.reshape(each_product(children, kernel), (-1, i, j * e))  # Eq. 1
    own = ops.cast(np.eye(j, dtype="float32").repeat(e, axis=1), votes.dtype)

    def parents_of(sums: Tensor) -> Tensor:
        return _parents(ops.reshape(sums, (-1, j, e)), gain, offset)

    history = parents = parents_of(ops.full((1, 1, i), 1 / j, votes.dtype) @ votes)
    for _ in range(rounds - 1):
        logits = (own * ops.reshape(history, (-1, 1, j * e))) @ ops.transpose(votes, (0, 2, 1))
        couplings = ops.softmax(logits if exact else ops.stop_gradient(logits), axis=1)  # Eq. 2
        parents = parents_of(ops.sum(own * (couplings @ votes), axis=1))
        history = history + parents
    return parents


def _route_chunks(
    children: Tensor, kernel: Tensor, rounds: int, gain: float, offset: float, exact: bool
) -> Tensor:
    children, kernel = chunked.split(children, kernel)
    # Agreement is linear in the parents, so the logits of any round are the votes' agreement
    # with the sum of all earlier parents. Nothing of size (b,i,j) has to outlive a chunk.
    history = parents = _turned_parents(chunked.even_sum(children, kernel), gain, offset)
    for _ in range(rounds - 1):
        if not exact:
            history = ops.stop_gradient(history)
        sums = chunked.coupled_sum(children, kernel, history, exact)
        parents = _turned_parents(sums, gain, offset)
        history = history + parents
    return ops.transpose(parents, (2, 0, 1))


@fused
def _turned_parents(sums: Tensor, gain: float, offset: float) -> Tensor:
    """`_parents` for `(j,e,b)`."""
    return ops.swapaxes(_parents(ops.swapaxes(sums, 1, 2), gain, offset), 1, 2)
