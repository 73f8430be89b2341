"""Routing: what each child votes for, and how the votes are summed into the parents."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import keras
from keras import ops

from keras_gmpcaps.ops.backend import Tensor, fused, is_portable
from keras_gmpcaps.ops.dynamic import dynamic_routing
from keras_gmpcaps.ops.vectors import length, squash, squash_sums, unit
from keras_gmpcaps.utils.errors import UserError

Learned = Mapping[str, Tensor]
Gaussians = tuple[Tensor, Tensor, Tensor]  # means and variances `(b,j,e)`, and log-weights `(b,j)`

_FLOOR = 1e-2  # of a variance. With 1e-4, parents collapse onto single votes and never learn.
_USUAL_VARIANCE = 0.02  # of a fresh layer's votes, with that floor; β_u counts from there
_LAST_LAMBDA = 4.0


class Votes(NamedTuple):
    """The votes `û_ij = W_ij u_i` of a capsule layer (Eq. 1 of Abbassi et al.), for a `Routing`.

    Only `tensor` forms them all in memory, so prefer the other methods. A child that is all zeros,
    such as that of a masked step, casts no vote. The axes are `b` batch, `i` child, `j` parent,
    and `d` and `e` the dimensions of a child and of a parent.

    Examples:
        >>> votes = Votes(children=ops.ones((2, 5, 4)), kernel=ops.ones((5, 3, 4, 6)))
        >>> tuple(votes.tensor().shape), tuple(votes.summed(votes.even()).shape)
        ((2, 5, 3, 6), (2, 3, 6))

    Attributes:
        children: `(b,i,d)`.
        kernel: `(parts,j,d,e)`. With more children than parts, every position has those matrices.
        gain: Brings an evenly coupled sum to a length of about one: a number, or `(b,1,1)`.
        offset: The length of a constant vector that is added to such a sum.
    """

    children: Tensor
    kernel: Tensor
    gain: Tensor = 1.0
    offset: float = 0.0

    def tensor(self) -> Tensor:
        """Returns all the votes, `(b,i,j,e)`."""
        return _flat(ops.einsum("bpid,ijde->bpije", self._by_position(self.children), self.kernel))

    def activations(self) -> Tensor:
        """Returns each child's length, `(b,i)`."""
        return length(self.children)

    def even(self) -> Tensor:
        """Returns the couplings `(b,i,j)` under which a child shares itself equally."""
        j = self.kernel.shape[1]
        return ops.zeros_like(self.children[:, :, :1]) + ops.full((j,), 1 / j, self.kernel.dtype)

    def total(self) -> Tensor:
        """Returns each parent's unweighted sum of votes, `(b,j,e)`."""
        pooled = ops.sum(self._by_position(self.children), axis=1)
        return ops.einsum("bid,ijde->bje", pooled, self.kernel)

    def summed(self, couplings: Tensor = None) -> Tensor:
        """Returns the sums `(b,j,e)` to squash, under `couplings` `(b,i,j)` or even ones."""
        _, j, _, e = self.kernel.shape
        if couplings is None:
            sums = self.total() / j
        else:
            pair = self._by_position(couplings), self._by_position(self.children)
            sums = ops.einsum("bijd,ijde->bje", ops.einsum("bpij,bpid->bijd", *pair), self.kernel)
        return self.gain * sums + self.offset / e**0.5

    def agreement(self, parents: Tensor) -> Tensor:
        """Returns each vote's dot product `(b,i,j)` with its parent in `parents` `(b,j,e)`."""
        expected = ops.einsum("bje,ijde->bijd", parents, self.kernel)
        return _flat(ops.einsum("bpid,bijd->bpij", self._by_position(self.children), expected))

    def _by_position(self, x: Tensor) -> Tensor:
        """`(b,i,n)` as `(b, positions, parts, n)`."""
        parts = self.kernel.shape[0]
        return ops.reshape(x, (-1, ops.shape(x)[1] // parts, parts, x.shape[2]))


def _flat(x: Tensor) -> Tensor:
    """Positions and parts as one axis of children."""
    return ops.reshape(x, (-1, ops.shape(x)[1] * x.shape[2], *x.shape[3:]))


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
    seen = votes
    if not exact:  # stopped on the way in, so that torch keeps nothing of the rounds
        children, kernel = map(ops.stop_gradient, votes[:2])
        seen = votes._replace(children=children, kernel=kernel)
    return rule.combine(votes, rule.couple(seen, rounds, **learned), **learned)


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
            gaussians = (step if is_portable() else keras.remat(step))(*fixed, *gaussians)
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
