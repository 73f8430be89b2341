"""What each child capsule predicts for each parent."""

from typing import NamedTuple

from keras import ops

from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.vectors import length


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
