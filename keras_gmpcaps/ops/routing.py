"""Routing: how children's votes are summed into their parents."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.ops import chunked
from keras_gmpcaps.ops.backend import Tensor, fused, is_portable, recomputed
from keras_gmpcaps.ops.vectors import length, squash, squash_sums, unit, widen
from keras_gmpcaps.ops.votes import Votes
from keras_gmpcaps.utils.errors import UserError

Learned = Mapping[str, Tensor]
Gaussians = tuple[Tensor, Tensor, Tensor]  # means and variances `(b,j,e)`, and log-weights `(b,j)`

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
    route = _route_votes if _is_light(*shapes) else chunked.route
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
    """One pass over the kernel, where `chunked.route` makes two in each round.

    All parents' votes are one matrix, and `own` picks each one's columns. That is `j` times the
    multiplications, but one large product is quicker than `j` thin ones.
    """
    i, j, _, e = kernel.shape
    votes = _form_votes(children, kernel)
    own = ops.cast(np.eye(j, dtype="float32").repeat(e, axis=1), votes.dtype)

    def parents_of(sums: Tensor) -> Tensor:
        return squash_sums(ops.reshape(sums, (-1, j, e)), gain, offset)

    history = parents = parents_of(ops.full((1, 1, i), 1 / j, votes.dtype) @ votes)
    for _ in range(rounds - 1):
        logits = (own * ops.reshape(history, (-1, 1, j * e))) @ ops.transpose(votes, (0, 2, 1))
        couplings = ops.softmax(logits if exact else ops.stop_gradient(logits), axis=1)
        parents = parents_of(ops.sum(own * (couplings @ votes), axis=1))
        history = history + parents
    return parents


def _form_votes(children: Tensor, kernel: Tensor) -> Tensor:
    """`(b, i, j·e)`. For a few images, `einsum` would spend its time rearranging the kernel."""
    i, j, d, e = kernel.shape
    if is_portable():  # an export's kernel is constant, and is rearranged once
        by_child = ops.reshape(ops.transpose(kernel, (0, 2, 1, 3)), (i, d, j * e))
        return ops.transpose(ops.transpose(children, (1, 0, 2)) @ by_child, (1, 0, 2))
    votes = sum(children[:, :, n, None, None] * kernel[:, :, n] for n in range(d))
    return ops.reshape(votes, (-1, i, j * e))


_FLOOR = 1e-2  # of a variance. With 1e-4, parents collapse onto single votes and never learn.
_USUAL_VARIANCE = 0.02  # of a fresh layer's votes, with that floor; β_u counts from there
_LAST_LAMBDA = 4.0


class Routing:
    """The base class of routing algorithms, which turn a layer's votes into its parents.

    Subclass it and write `couple`. Register the class with
    `keras.saving.register_keras_serializable`, so that models reload. It holds no state, so one
    instance can serve many layers.

    Examples:
        >>> class OnePass(Routing):
        ...     def couple(self, votes, num_iterations):
        ...         return ops.softmax(votes.agreement(votes.total()), axis=2)
        >>> from keras_gmpcaps.layers import DenseCapsules
        >>> tuple(DenseCapsules(3, 6, routing=OnePass())(ops.ones((2, 5, 4))).shape)
        (2, 3, 6)

    Attributes:
        learns: The weights that each layer keeps for it, which start at zero. Each name maps to
            its axes, "j" (parent) or "ij" (child and parent). `couple` and `combine` are given
            them by name. Where positions share their matrices, `i` is 1.
    """

    learns: ClassVar[Mapping[str, str]] = {}

    def couple(self, votes: Votes, num_iterations: int, **learned: Tensor) -> Tensor:
        """Returns how much of each child goes to each parent, `(batch, children, parents)`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `couple`.")

    def combine(self, votes: Votes, couplings: Tensor, **learned: Tensor) -> Tensor:
        """Returns the parents `(batch, parents, dim)`, each shorter than one.

        By default they are the squashed sums of the votes under the `couplings`.
        """
        return squash(votes.summed(couplings))

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments of `__init__`, if it has any."""
        return {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)

    def _route(self, votes: Votes, rounds: int, exact: bool, learned: Learned) -> Tensor:
        return _route(self, votes, rounds, exact, learned)


@fused
def _route(rule: Routing, votes: Votes, rounds: int, exact: bool, learned: Learned) -> Tensor:
    seen, known = votes, learned
    if not exact:  # stopped on the way in, so that torch keeps nothing of the rounds
        children, kernel = map(ops.stop_gradient, votes[:2])
        seen = votes._replace(children=children, kernel=kernel)
        known = {name: ops.stop_gradient(x) for name, x in learned.items()}
    return rule.combine(votes, rule.couple(seen, rounds, **known), **learned)


class Uniform(Routing):
    """No routing at all: the control."""

    def couple(self, votes: Votes, num_iterations: int, **learned: Tensor) -> Tensor:
        return votes.even()

    def combine(self, votes: Votes, couplings: Tensor, **learned: Tensor) -> Tensor:
        return squash(votes.summed())


class Dynamic(Routing):
    """Sabour, Frosst and Hinton (2017): children favour the parents that agree with them."""

    def couple(self, votes: Votes, num_iterations: int, **learned: Tensor) -> Tensor:
        couplings, history = None, 0.0
        for _ in range(num_iterations - 1):
            history = history + squash(votes.summed(couplings))
            couplings = ops.softmax(votes.agreement(history), axis=2)
        return votes.even() if couplings is None else couplings

    def _route(self, votes: Votes, rounds: int, exact: bool, learned: Learned) -> Tensor:
        children, kernel, gain, offset = votes
        if not isinstance(gain, float):  # the positions share their matrices
            return super()._route(votes, rounds, exact, learned)
        return dynamic_routing(
            children, kernel, rounds, gain=gain, exact_gradients=exact, offset=offset
        )


class Attention(Routing):
    """Mazzia, Salvetti and Chiaberge (2021): in one pass, by a vote's agreement with all others."""

    learns: ClassVar[Mapping[str, str]] = {"prior": "ij"}

    def couple(self, votes: Votes, num_iterations: int, **learned: Tensor) -> Tensor:
        return ops.softmax(votes.agreement(votes.total()) / votes.kernel.shape[3] ** 0.5, axis=2)

    def combine(self, votes: Votes, couplings: Tensor, **learned: Tensor) -> Tensor:
        sums = votes.summed(couplings + learned["prior"])
        return unit(sums) * (1 - ops.exp(-length(sums)))[..., None]


@keras.saving.register_keras_serializable("keras_gmpcaps")
class EM(Routing):
    """Hinton, Sabour and Frosst (2018): couplings from a mixture of Gaussians fitted to the votes.

    A parent is the squashed sum of its votes, and its length is its weight in the mixture. The
    posterior is tempered by the power `1/e`, or wide capsules would couple all or nothing.
    """

    def couple(self, votes: Votes, num_iterations: int, **learned: Tensor) -> Tensor:
        def m_step(tensor: Tensor, lengths: Tensor, gain: Tensor, couplings: Tensor) -> Gaussians:
            sums = ops.sum(couplings[..., None] * tensor, axis=1)
            activations = length(squash_sums(sums, gain, votes.offset))
            mean, variance = _moments(tensor, couplings * lengths[..., None])
            return mean, variance, ops.log(activations + 1e-12)

        def step(*state: Tensor) -> Gaussians:
            tensor, lengths, gain, mean, variance, log_prior = state
            return m_step(tensor, lengths, gain, _e_step(tensor, mean, variance, log_prior, power))

        if num_iterations == 1:
            return votes.even()
        power = 1 / votes.kernel.shape[3]
        fixed = votes.tensor(), votes.activations(), ops.cast(votes.gain, votes.kernel.dtype)
        gaussians = m_step(*fixed, votes.even())
        for _ in range(num_iterations - 2):
            # Only the small Gaussians outlive a round. The backward pass makes the rest anew.
            gaussians = recomputed(step)(*fixed, *gaussians)
        return _e_step(fixed[0], *gaussians, power)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class LogisticEM(Routing):
    """EM routing in which a parent's length is a logistic function of its Gaussian's cost.

    That is nearer to Hinton et al., and trains much more slowly. It is what "em" means in models
    that version 0.1 stored.
    """

    learns: ClassVar[Mapping[str, str]] = {"beta_a": "j", "beta_u": "j"}

    def couple(self, votes: Votes, num_iterations: int, **learned: Tensor) -> Tensor:
        couplings = votes.even()
        for done in range(1, num_iterations):
            mean, variance, logit = self._m_step(votes, couplings, done / num_iterations, **learned)
            couplings = _e_step(votes.tensor(), mean, variance, ops.log_sigmoid(logit), 1.0)
        return couplings

    def combine(self, votes: Votes, couplings: Tensor, **learned: Tensor) -> Tensor:
        mean, _, logit = self._m_step(votes, couplings, 1.0, **learned)
        return unit(mean) * ops.sigmoid(logit)[..., None]

    def _m_step(
        self, votes: Votes, couplings: Tensor, progress: float, beta_a: Tensor, beta_u: Tensor
    ) -> Gaussians:
        _, j, _, e = votes.kernel.shape
        lengths = votes.activations()  # scaled below, so that a cost is about one at any size
        lengths = lengths * (j / e / (ops.sum(lengths, axis=1, keepdims=True) + 1e-12))
        weights = couplings * lengths[..., None]
        mean, variance = _moments(votes.tensor(), weights)
        spread = ops.log(variance / _USUAL_VARIANCE) / 2
        cost = ops.sum(beta_u[:, None] + spread, axis=2) * ops.sum(weights, axis=1)
        return mean, variance, _LAST_LAMBDA * progress * (beta_a - cost)


def _moments(votes: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance `(b,j,e)` of the `votes` `(b,i,j,e)`, under `weights` `(b,i,j)`."""
    shares = ops.expand_dims(weights / (ops.sum(weights, axis=1, keepdims=True) + 1e-12), 3)
    mean = ops.sum(shares * votes, axis=1)
    return mean, ops.sum(shares * ops.square(votes - mean[:, None]), axis=1) + _FLOOR


def _e_step(
    votes: Tensor, mean: Tensor, variance: Tensor, log_prior: Tensor, power: float
) -> Tensor:
    """Couplings in proportion to a `power` of a parent's prior times its density at the vote."""
    distances = ops.sum(ops.square(votes - mean[:, None]) / variance[:, None], axis=3)
    log_density = -(distances + ops.sum(ops.log(variance), axis=2)[:, None]) / 2
    return ops.softmax(power * (log_prior[:, None] + log_density), axis=2)


ROUTINGS = {"dynamic": Dynamic(), "attention": Attention(), "em": EM(), "uniform": Uniform()}


def get_routing(routing: str | Routing | type[Routing] | Mapping[str, Any]) -> Routing:
    """Returns the routing for a name, a subclass, an instance or a `serialize_routing` result."""
    if isinstance(routing, str) and routing in ROUTINGS:
        return ROUTINGS[routing]
    found: object = routing
    config = {}
    if isinstance(routing, Mapping):
        routing, config = routing["registered_name"], routing["arguments"]
    if isinstance(routing, str):
        found = keras.saving.get_registered_object(routing)
    if isinstance(found, type) and issubclass(found, Routing):
        found = found.from_config(config)
    if not isinstance(found, Routing):
        raise UserError(
            f"`routing` must be {', '.join(map(repr, ROUTINGS))} or a Routing of your own. To load "
            f"one by its name, first import the module that registers it. Received: {routing!r}"
        )
    if not set(found.learns.values()) <= {"j", "ij"}:
        raise UserError(f"A routing's weights have the axes 'j' or 'ij'. Received: {found.learns}")
    return found


def serialize_routing(routing: Routing) -> str | dict[str, Any]:
    for name, ours in ROUTINGS.items():
        if type(routing) is type(ours) and name != "em":  # a stored "em" is `LogisticEM`
            return name
    name = keras.saving.get_registered_name(type(routing))
    return {"registered_name": name, "arguments": routing.get_config()}
