"""The paper's equations in float64, a loop for each index, with gradients by differences."""

import numpy as np


def squash(s):
    norm = np.linalg.norm(s)
    return norm**2 / (1 + norm**2) * s / norm  # Eq. 3


def route(children, kernel, rounds, gain=1.0, fixed_couplings=None):
    """Parents, and the last couplings."""
    batch, (num_children, num_parents, _, dim) = len(children), kernel.shape
    parents = np.zeros((batch, num_parents, dim))
    couplings = np.zeros((batch, num_children, num_parents))
    for b in range(batch):
        logits = np.zeros((num_children, num_parents))
        for _ in range(rounds):
            for i in range(num_children):
                couplings[b, i] = np.exp(logits[i]) / np.exp(logits[i]).sum()  # Eq. 2
            if fixed_couplings is not None:
                couplings[b] = fixed_couplings[b]
            for j in range(num_parents):
                votes = [children[b, i] @ kernel[i, j] for i in range(num_children)]  # Eq. 1
                total = sum(couplings[b, i, j] * vote for i, vote in enumerate(votes))
                parents[b, j] = squash(gain * total)
                for i, vote in enumerate(votes):
                    logits[i, j] += vote @ parents[b, j]
    return parents, couplings


def attention(votes, gain, prior):
    """One image's parents by self-attention, from its `votes` (i,j,e)."""
    logits = [
        [v @ votes[:, j].sum(axis=0) / len(v) ** 0.5 for j, v in enumerate(own)] for own in votes
    ]
    couplings = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    sums = gain * ((couplings + prior)[..., None] * votes).sum(axis=0)
    return np.array([(1 - np.exp(-np.linalg.norm(s))) * s / np.linalg.norm(s) for s in sums])


def em(votes, activations, gain, rounds, floor):
    """The same by EM, with a posterior that is tempered by the votes' dimension."""
    num_children, num_parents, dim = votes.shape
    assigned = np.full((num_children, num_parents), 1 / num_parents)
    parents = np.zeros((num_parents, dim))
    for _ in range(rounds):
        for j in range(num_parents):
            parents[j] = squash(gain * assigned[:, j] @ votes[:, j])
            _, _, density = gaussian(votes[:, j], assigned[:, j] * activations, floor)
            assigned[:, j] = (np.linalg.norm(parents[j]) * density) ** (1 / dim)
        assigned /= assigned.sum(axis=1, keepdims=True)
    return parents


def gaussian(points, weights, floor):
    """The weighted mean and variance of `points`, and the density at each of them."""
    mean = weights @ points / weights.sum()
    variance = weights @ (points - mean) ** 2 / weights.sum() + floor
    densities = np.exp(-((points - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    return mean, variance, densities.prod(axis=1)


def logistic_em(votes, activations, beta_a, beta_u, lambdas, floor):
    """The same with Hinton's activations, and a round for each of the `lambdas`."""
    num_children, num_parents, dim = votes.shape
    assigned, parents = (
        np.full((num_children, num_parents), 1 / num_parents),
        np.zeros((num_parents, dim)),
    )
    for inverse_temperature in lambdas:
        for j in range(num_parents):
            r = assigned[:, j] * activations
            mean, variance, density = gaussian(votes[:, j], r, floor)
            cost = sum((beta_u[j] + np.log(sigma)) * r.sum() for sigma in np.sqrt(variance))
            active = 1 / (1 + np.exp(-inverse_temperature * (beta_a[j] - cost)))
            assigned[:, j], parents[j] = active * density, active * mean / np.linalg.norm(mean)
        assigned /= assigned.sum(axis=1, keepdims=True)
    return parents


def competitive_cross_entropy(capsules, label, counts):
    """Eq. 7 for one image's class capsules, and its gradient by Eq. 8."""
    lengths = [np.linalg.norm(v) for v in capsules]
    own = range(sum(counts[:label]), sum(counts[: label + 1]))
    y = [length / sum(lengths) for length in lengths]  # Eq. 5
    tau = [y[s] / sum(y[t] for t in own) if s in own else 0 for s in range(len(y))]  # Eq. 6
    gradient = [
        (1 / sum(lengths) - tau[s] / lengths[s]) * capsules[s] / lengths[s] for s in range(len(y))
    ]
    return -sum(tau[s] * np.log(y[s]) for s in own), np.array(gradient)


def gradients(function, *arrays):
    arrays = [array.astype("float64") for array in arrays]
    result = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, result, strict=True):
        for index in np.ndindex(array.shape):
            for step in (1e-6, -1e-6):
                array[index] += step
                gradient[index] += function(*arrays) / (2 * step)
                array[index] -= step
    return result
