"""Group terms that share a grouping factor, merged so that their effects are solved jointly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from posterity.exceptions import PosterityError, format_list
from posterity.formula.design import Design
from posterity.formula.grouping import GroupEncoder
from posterity.models.groups.algebra import compute_partial_correlations, iterate_pairs
from posterity.models.priors import LKJ, Prior
from posterity.models.terms.group import get_correlation_labels, get_effect_labels, get_sd_labels


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """The terms of one grouping factor. Effects are ordered by coefficient, then by group."""

    groupings: Sequence[GroupEncoder]
    codes: np.ndarray
    """The group index of each fitted row."""
    columns: np.ndarray
    """The design of the varying coefficients, shape (coefficients, rows)."""

    @property
    def group_count(self) -> int:
        return len(self.groupings[0].levels)

    @property
    def size(self) -> int:
        return len(self.columns) * self.group_count

    @property
    def block_sizes(self) -> tuple[int, ...]:
        """The sizes of the diagonal blocks of the correlation matrix."""
        sizes = [
            (len(grouping.encoder.labels), grouping.is_correlated) for grouping in self.groupings
        ]
        return tuple(
            n for size, is_correlated in sizes for n in ([size] if is_correlated else [1] * size)
        )

    @property
    def correlation_mask(self) -> np.ndarray:
        """True for pairs of varying coefficients in the same block."""
        block_indices = np.repeat(np.arange(len(self.block_sizes)), self.block_sizes)
        return block_indices[:, None] == block_indices

    @cached_property
    def sd_labels(self) -> list[str]:
        return [label for grouping in self.groupings for label in get_sd_labels(grouping)]

    @cached_property
    def correlation_labels(self) -> list[str]:
        return [label for grouping in self.groupings for label in get_correlation_labels(grouping)]

    @cached_property
    def effect_labels(self) -> list[str]:
        return [
            label
            for grouping in self.groupings
            for row in get_effect_labels(grouping)
            for label in row
        ]

    @property
    def effect_indices(self) -> np.ndarray:
        """The index of the effect that each entry of `columns` multiplies."""
        return self.codes + self.group_count * np.arange(len(self.columns))[:, None]

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The sparse design Z, shape (rows, effects)."""
        coefficient_count, row_count = self.columns.shape
        csr_arrays = (
            self.columns.T.ravel(),
            self.effect_indices.T.ravel(),
            coefficient_count * np.arange(row_count + 1),
        )
        return sparse.csr_array(csr_arrays, shape=(row_count, self.size))

    def get_partial_correlation_priors(
        self, priors: Mapping[str, Prior | float]
    ) -> list[tuple[bool, float]]:
        """Return (True, Beta shape) for each free partial correlation, or (False, fixed value).

        Independent Betas on (-1, 1) give LKJ (Lewandowski, Kurowicka and Joe 2009).
        """
        partial_priors = []
        for grouping in self.groupings:
            labels, size = get_correlation_labels(grouping), len(grouping.encoder.labels)
            correlation_priors = [priors[label] for label in labels]
            if (
                labels
                and isinstance(lkj := correlation_priors[0], LKJ)
                and len(set(correlation_priors)) == 1
            ):
                partial_priors += [
                    (True, lkj.eta + (size - 2 - first) / 2) for first, _ in iterate_pairs(size)
                ]
            elif any(isinstance(prior, Prior) for prior in correlation_priors):
                raise PosterityError(
                    f"{format_list(labels)} form one matrix. Give them all the same LKJ prior, "
                    "or fix them all."
                )
            elif labels:
                values = compute_partial_correlations(size, correlation_priors)
                if max(map(abs, values)) >= 1:
                    raise PosterityError(
                        f"The values of {format_list(labels)} form no correlation matrix. "
                        "Bring them nearer to 0."
                    )
                partial_priors += [(False, value) for value in values]
        return partial_priors


def build_grouping_factors(design: Design) -> list[GroupingFactor]:
    """Return the design's grouping factors, in increasing order of effect count."""
    term_indices: dict[tuple[str, ...], list[int]] = {}
    for index, grouping in enumerate(design.specials):
        term_indices.setdefault(grouping.factors, []).append(index)
    rows = design.fitted.specials
    factors = [
        GroupingFactor(
            [design.specials[index] for index in indices],
            rows[indices[0]][:, 0].astype(np.int64),
            np.vstack([rows[index][:, 1:].T for index in indices]),
        )
        for indices in term_indices.values()
    ]
    return sorted(factors, key=lambda factor: factor.size)
