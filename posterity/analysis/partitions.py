"""Random partitions of the observations in rows with frequency weights."""

from collections.abc import Iterable, Iterator

import numpy as np

_MAX_SHUFFLED = 5_000_000
# The limit of NumPy's multivariate hypergeometric generator.
_MAX_HYPERGEOMETRIC = 10**9


def partition_observations(
    weights: np.ndarray, slices: Iterable[slice], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Shuffle the observations, and yield each row's count in each of the disjoint `slices`.

    Up to `_MAX_SHUFFLED` observations, the subsets are those that the same `rng` gives for the
    expanded rows, in order. Larger totals are sampled without expanding the rows.
    """
    remaining = weights.astype(np.int64)
    total = int(remaining.sum())
    if total <= max(_MAX_SHUFFLED, len(weights)):
        shuffled = rng.permutation(np.repeat(np.arange(len(weights)), remaining))
        yield from (np.bincount(shuffled[subset], minlength=len(weights)) for subset in slices)
        return
    remaining_count = total
    for subset in slices:
        size = len(range(total)[subset])
        if total < _MAX_HYPERGEOMETRIC:
            counts = rng.multivariate_hypergeometric(remaining, size)
        else:
            counts = rng.binomial(remaining, size / remaining_count)
        remaining -= counts
        remaining_count -= size
        yield counts


def split_into_folds(
    weights: np.ndarray, fold_count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield each row's number of held-out observations, for random folds of equal size."""
    slices = (slice(start, None, fold_count) for start in reversed(range(fold_count)))
    return partition_observations(weights, slices, rng)
