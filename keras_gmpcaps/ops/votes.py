"""Eq. 1: what each child predicts for each parent."""

from typing import NamedTuple

from keras import ops

from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.vectors import length


class Votes(NamedTuple):
    """The votes `V_ij` of a capsule layer. Only `tensor` forms them all, so prefer the rest.

    A child that is all zeros, such as that of a masked step, casts no vote.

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
        """`(b,i,j,e)`."""
        return _flat(ops.einsum("bpid,ijde->bpije", self._placed(self.children), self.kernel))

    def activations(self) -> Tensor:
        """`(b,i)`: each child's length."""
        return length(self.children)

    def even(self) -> Tensor:
        """`(b,i,j)`: the couplings under which a child shares itself equally."""
        j = self.kernel.shape[1]
        return ops.zeros_like(self.children[:, :, :1]) + ops.full((j,), 1 / j, self.kernel.dtype)

    def total(self) -> Tensor:
        """`(b,j,e)`: each parent's plain sum of votes."""
        pooled = ops.sum(self._placed(self.children), axis=1)
        return ops.einsum("bid,ijde->bje", pooled, self.kernel)

    def summed(self, couplings: Tensor = None) -> Tensor:
        """`(b,j,e)`: the sum under `couplings` `(b,i,j)`, or even ones, ready for the squash."""
        _, j, _, e = self.kernel.shape
        if couplings is None:
            sums = self.total() / j
        else:
            pair = self._placed(couplings), self._placed(self.children)
            sums = ops.einsum("bijd,ijde->bje", ops.einsum("bpij,bpid->bijd", *pair), self.kernel)
        return self.gain * sums + self.offset / e**0.5

    def agreement(self, parents: Tensor) -> Tensor:
        """`(b,i,j)`: each vote's dot product with its parent among `parents` `(b,j,e)`."""
        expected = ops.einsum("bje,ijde->bijd", parents, self.kernel)
        return _flat(ops.einsum("bpid,bijd->bpij", self._placed(self.children), expected))

    def _placed(self, x: Tensor) -> Tensor:
        """`(b,i,n)` as `(b, positions, parts, n)`."""
        parts = self.kernel.shape[0]
        return ops.reshape(x, (-1, ops.shape(x)[1] // parts, parts, x.shape[2]))


def _flat(x: Tensor) -> Tensor:
    """Positions and parts as one axis of children."""
    return ops.reshape(x, (-1, ops.shape(x)[1] * x.shape[2], *x.shape[3:]))
