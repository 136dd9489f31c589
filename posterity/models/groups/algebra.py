"""Linear algebra on small per-group matrices, stored as nested lists of arrays or tensors.

Operations are unrolled over the entries, so they vectorise over groups under NumPy and PyTensor.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

type LowerTriangle = list[dict[int, Any]]
"""A sparse lower-triangular matrix: for each row, a mapping from column to nonzero entry."""


def iterate_pairs(size: int) -> Iterator[tuple[int, int]]:
    """Yield the index pairs (i, j), i < j, in the order of the correlation labels."""
    return combinations(range(size), 2)


def build_correlation_cholesky(size: int, partials: Sequence[Any]) -> LowerTriangle:
    """Return the Cholesky factor of a `size` by `size` correlation matrix.

    `partials` are its C-vine partial correlations z, in `iterate_pairs` order:

        L[i, j] = z[j, i] * sqrt(1 - sum_{k < j} L[i, k] ** 2)
    """
    cholesky_factor: LowerTriangle = [{} for _ in range(size)]
    remaining_variance: list[Any] = [1.0] * size
    for index, (column, row) in enumerate(iterate_pairs(size)):
        cholesky_factor[row][column] = partials[index] * remaining_variance[row] ** 0.5
        remaining_variance[row] = remaining_variance[row] * (1 - partials[index] ** 2)
    return [
        entries | {row: remaining_variance[row] ** 0.5}
        for row, entries in enumerate(cholesky_factor)
    ]


def compute_correlations(cholesky_factor: LowerTriangle) -> list[Any]:
    """Return the off-diagonal entries of L L', in `iterate_pairs` order."""
    return [
        sum(entry * cholesky_factor[row][k] for k, entry in cholesky_factor[column].items())
        for column, row in iterate_pairs(len(cholesky_factor))
    ]


def compute_partial_correlations(size: int, values: Sequence[Any]) -> list[Any]:
    """Convert the correlations `values` to C-vine partial correlations.

    All results lie in (-1, 1) if and only if the correlation matrix is positive definite.
    """
    correlations, partials = dict(zip(iterate_pairs(size), values, strict=True)), []
    for first, second in iterate_pairs(size):
        partials.append(first_second := correlations[first, second])
        for third in range(second + 1, size):
            first_third = correlations[first, third]
            residual_variance = abs((1 - first_second**2) * (1 - first_third**2)) + 1e-300
            correlations[second, third] = (
                correlations[second, third] - first_second * first_third
            ) / residual_variance**0.5
    return partials


def build_covariance_cholesky(
    block_sizes: Sequence[int], sds: Sequence[Any], partials: Sequence[Any]
) -> LowerTriangle:
    """Return diag(sds) L, where L is the Cholesky factor of a block-diagonal correlation matrix.

    `partials` concatenates the partial correlations of the blocks.
    """
    cholesky_factor: LowerTriangle = []
    partial_offset = 0
    for size in block_sizes:
        offset, pair_count = len(cholesky_factor), size * (size - 1) // 2
        for entries in build_correlation_cholesky(
            size, [partials[partial_offset + index] for index in range(pair_count)]
        ):
            sd = sds[len(cholesky_factor)]
            cholesky_factor.append(
                {offset + column: sd * entry for column, entry in entries.items()}
            )
        partial_offset += pair_count
    return cholesky_factor


def multiply_vector(cholesky_factor: LowerTriangle, vector: Sequence[Any]) -> list[Any]:
    return [sum(entry * vector[column] for column, entry in row.items()) for row in cholesky_factor]


def _multiply_transposed(cholesky_factor: LowerTriangle, vector: Sequence[Any], column: int) -> Any:
    return sum(
        row[column] * vector[index] for index, row in enumerate(cholesky_factor) if column in row
    )


class ConditionalEffects:
    """The Normal posterior of v, where u = L v and v has a standard Normal prior.

        log likelihood = r (h'u - u'J u / 2)
        precision      = I + r L'J L = C C'
        mean           = C'^-1 shifts,   shifts = C^-1 r L'h

    C is stored as `lower`. Entries broadcast over groups and draws.

    Args:
        cholesky_factor: L, for k varying coefficients.
        information: J, indexed as [k][k].
        information_vector: h, of length k.
        precision_ratio: r, the noise precision relative to that at which J and h were computed.
    """

    def __init__(
        self,
        cholesky_factor: LowerTriangle,
        information: Any,
        information_vector: Sequence[Any],
        precision_ratio: Any,
    ) -> None:
        size = len(cholesky_factor)
        projected_information = [
            [
                _multiply_transposed(cholesky_factor, [information[i][k] for k in range(size)], j)
                for i in range(size)
            ]
            for j in range(size)
        ]
        self.lower: LowerTriangle = [{} for _ in range(size)]
        self.shifts: list[Any] = []
        for i, row in enumerate(self.lower):
            for j in range(i + 1):
                entry = precision_ratio * _multiply_transposed(
                    cholesky_factor, projected_information[j], i
                )
                entry = entry - sum(row[k] * self.lower[j][k] for k in range(j))
                row[j] = entry / self.lower[j][j] if j < i else (1 + entry) ** 0.5
            shift = precision_ratio * _multiply_transposed(cholesky_factor, information_vector, i)
            self.shifts.append((shift - sum(row[k] * self.shifts[k] for k in range(i))) / row[i])

    @property
    def pivots(self) -> list[Any]:
        """The diagonal of C."""
        return [row[index] for index, row in enumerate(self.lower)]

    def transform_normals(self, normals: Sequence[Any]) -> list[Any]:
        """Return v = C'^-1 (shifts + normals), a posterior draw for standard Normal `normals`."""
        values: dict[int, Any] = {}
        for i in reversed(range(len(self.lower))):
            solved_sum = sum(self.lower[k][i] * value for k, value in values.items())
            values[i] = (self.shifts[i] + normals[i] - solved_sum) / self.lower[i][i]
        return [values[i] for i in range(len(values))]
