"""Multivariate Normal priors on the coefficients, as a chain of conditional distributions."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np

from posterity.exceptions import PosterityError
from posterity.models.priors.base import Prior, get_centers_and_widths, validate_number
from posterity.models.priors.unbounded import Flat, Normal
from posterity.numerics.least_squares import (
    LeastSquaresSolution,
    solve_least_squares,
    solve_upper_triangular,
    triangularize_rows,
)

type Priors = Mapping[str, Prior | float]


@dataclass(frozen=True, eq=False, repr=False)
class ConditionalNormal(Prior):
    """beta[j] + loadings @ beta ~ Normal(mean, sd), where loadings[:j + 1] is zero.

    `loadings` has an entry for each column of the design matrix. `label_checksum` identifies those
    columns, so that the prior cannot be applied to another formula.
    """

    mean: float
    sd: float
    loadings: np.ndarray
    label_checksum: int

    def __post_init__(self) -> None:
        validate_number(self, "mean", self.mean, positive=False)
        validate_number(self, "sd", self.sd, positive=True)

    def __eq__(self, other: object) -> bool:
        """Compare up to rounding error, which depends on the order of the rows."""
        return (
            isinstance(other, ConditionalNormal)
            and self.label_checksum == other.label_checksum
            and np.allclose([self.mean, self.sd], [other.mean, other.sd], 0, 1e-8 * self.sd)
            and np.allclose(self.loadings, other.loadings, 1e-8, 1e-12)
        )

    def __hash__(self) -> int:
        return self.label_checksum

    @property
    def parameters(self) -> dict[str, float]:
        return {"mean": self.mean, "sd": self.sd}

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, loadings=<crc32 {zlib.crc32(self.loadings.tobytes())}>)"

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        """Here `x` is beta[j] + loadings @ beta."""
        return Normal(self.mean, self.sd).log_density(x)

    @property
    def centre(self) -> float:
        return self.mean

    @property
    def width(self) -> float:
        return self.sd


def is_gaussian(prior: Prior | float) -> bool:
    """Whether `NormalPriors` represents this prior exactly, so that it can be integrated out."""
    return type(prior) in (Normal, ConditionalNormal, Flat)


@dataclass(frozen=True, eq=False)
class NormalPriors:
    """gamma = transform @ beta has independent Normal(means, sds) entries.

    An sd of 0 is a fixed coefficient, and an infinite one a flat prior. A prior that is not Normal
    is represented by its centre and width.
    """

    means: np.ndarray
    sds: np.ndarray
    transform: np.ndarray | None
    """Unit upper triangular; None for the identity."""

    @classmethod
    def from_priors(cls, priors: Iterable[Prior | float]) -> Self:
        """`priors` starts with those of the design matrix's columns, in order."""
        priors, transform = list(priors), None
        for index, prior in enumerate(priors):
            if isinstance(prior, ConditionalNormal):
                transform = np.eye(len(priors)) if transform is None else transform
                transform[index, index + 1 : len(prior.loadings)] = prior.loadings[index + 1 :]
        return cls(*get_centers_and_widths(priors), transform)

    @property
    def is_free(self) -> np.ndarray:
        return self.sds > 0

    def decorrelate(self, beta: np.ndarray) -> np.ndarray:
        """Return gamma for `beta` of shape (coefficients, ...)."""
        return beta if self.transform is None else self.transform @ beta

    def correlate(self, gamma: np.ndarray) -> np.ndarray:
        """Return beta for `gamma` of shape (coefficients, ...)."""
        return gamma if self.transform is None else solve_upper_triangular(gamma, self.transform)

    def transform_columns(self, matrix: np.ndarray) -> np.ndarray:
        """Return the matrix whose product with gamma equals `matrix @ beta`."""
        if self.transform is None or not len(matrix):
            return matrix
        return solve_upper_triangular(matrix.T, self.transform, transposed=True).T

    @cached_property
    def marginal_means(self) -> np.ndarray:
        return self.correlate(self.means)

    @cached_property
    def marginal_sds(self) -> np.ndarray:
        inverse = self.correlate(np.eye(len(self.sds)))
        return np.hypot.reduce(inverse * np.where(inverse == 0, 0, self.sds), axis=1, initial=0)

    def scale_sds(self, factors: np.ndarray) -> Self:
        return replace(self, sds=self.sds * factors)

    def build_rows(self) -> np.ndarray:
        """Return [A a] over the free coefficients, with log prior = -|A beta - a|^2 / 2 + const."""
        is_free = self.is_free
        rows = (np.eye(len(is_free)) if self.transform is None else self.transform)[is_free]
        targets = self.means[is_free] - rows[:, ~is_free] @ self.means[~is_free]
        return np.column_stack([rows[:, is_free], targets]) / self.sds[is_free, None]

    def solve_posterior(self, r_factor: np.ndarray) -> LeastSquaresSolution:
        """Return the free coefficients' posterior, given the R factor of [X y] / sigma."""
        is_free, columns = self.is_free, r_factor[:, :-1]
        response = r_factor[:, -1] - columns[:, ~is_free] @ self.means[~is_free]
        return solve_least_squares(
            np.column_stack([columns[:, is_free], response]), self.build_rows()
        )

    def insert_fixed(self, free_values: np.ndarray) -> np.ndarray:
        """Return every coefficient, given the values of the free ones."""
        beta = self.means.copy()
        beta[self.is_free] = free_values
        return beta


def compute_label_checksum(labels: Sequence[str]) -> int:
    return zlib.crc32(ascii(tuple(labels)).encode())


def check_conditional_priors(priors: Priors, labels: Sequence[str]) -> None:
    """Raise if a `ConditionalNormal` in `priors` was made for other columns than `labels`."""
    checksum = compute_label_checksum(labels)
    for label, prior in priors.items():
        if isinstance(prior, ConditionalNormal) and (
            prior.label_checksum != checksum
            or label not in labels
            or prior.loadings[: labels.index(label) + 1].any()
        ):
            raise PosterityError(
                f"priors[{label!r}] is a default prior from another model or coefficient. Leave it "
                "out of priors, or give one such as Normal(0, 10)."
            )


def build_conditional_priors(
    rows: np.ndarray, indices: np.ndarray, labels: Sequence[str]
) -> dict[str, ConditionalNormal]:
    """Convert upper-triangular [A a] over the coefficients at `indices` to a prior for each."""
    diagonal, checksum = np.diag(rows)[: len(indices)], compute_label_checksum(labels)
    scaled = rows[: len(indices)] / diagonal[:, None]
    loadings = np.zeros((len(indices), len(labels)))
    loadings[:, indices] = np.triu(scaled[:, :-1], 1)
    return {
        labels[index]: ConditionalNormal(float(mean) + 0.0, float(sd), row, checksum)
        for index, mean, sd, row in zip(
            indices, scaled[:, -1], 1 / np.abs(diagonal), loadings, strict=True
        )
    }


@dataclass(frozen=True, eq=False)
class _JointNormal:
    """The `ConditionalNormal` entries of `priors`, as [A a] over their own coefficients."""

    priors: Priors
    labels: Sequence[str]

    @cached_property
    def members(self) -> dict[int, ConditionalNormal]:
        priors = enumerate(map(self.priors.get, self.labels))
        return {index: prior for index, prior in priors if isinstance(prior, ConditionalNormal)}

    @cached_property
    def indices(self) -> np.ndarray:
        return np.array(list(self.members), dtype=int)

    def build_rows(self) -> np.ndarray:
        means, sds = get_centers_and_widths(self.members.values())
        loadings = np.array([prior.loadings[self.indices] for prior in self.members.values()])
        return np.column_stack([loadings + np.eye(len(means)), means]) / sds[:, None]

    def select(self, labels: Collection[str]) -> np.ndarray:
        return np.array([self.labels[index] in labels for index in self.indices], dtype=bool)

    def restore_center(self, priors: dict[str, ConditionalNormal]) -> dict[str, Prior]:
        """Restore the intercept's loadings on coefficients outside the joint prior."""
        if (intercept := priors.get("Intercept")) and 0 in self.members:
            external = self.members[0].loadings.copy()
            external[self.indices] = 0
            priors["Intercept"] = replace(intercept, loadings=intercept.loadings + external)
        return {**priors}


def replace_priors(
    priors: Priors, replacements: Priors, labels: Sequence[str]
) -> dict[str, Prior | float]:
    """Return `priors` with `replacements`, keeping the rest of the joint Normal prior coherent.

    It is conditioned on a coefficient that becomes a number, and marginalised over one that gets
    another prior. The intercept's prior stays at the predictors' centre in both cases.
    """
    joint, result = _JointNormal(priors, labels), {**priors, **replacements}
    is_replaced = joint.select(replacements)
    if not is_replaced.any():
        return result
    rows, indices = joint.build_rows(), joint.indices
    if labels[indices[0]] == "Intercept" and not isinstance(result["Intercept"], Real):
        rows, indices, is_replaced = rows[1:, 1:], indices[1:], is_replaced[1:]
    values = [result[labels[index]] for index in indices]
    is_fixed = np.array([isinstance(value, Real) for value in values], dtype=bool)
    columns, is_marginalized = rows[:, :-1], is_replaced & ~is_fixed
    targets = rows[:, -1] - columns[:, is_fixed] @ np.array(values)[is_fixed].astype(float)
    ordered = np.column_stack([columns[:, is_marginalized], columns[:, ~is_replaced], targets])
    start = int(is_marginalized.sum())
    remaining = triangularize_rows(ordered)[start:, start:]
    return result | build_conditional_priors(remaining, indices[~is_replaced], labels)


def widen_conditional_priors(
    priors: Priors, widened_labels: Collection[str], factor: float, labels: Sequence[str]
) -> dict[str, Prior]:
    """Multiply the marginal sds of `widened_labels` by `factor`; the rest, given those, stay."""
    joint = _JointNormal(priors, labels)
    if not (is_widened := joint.select(widened_labels)).any():
        return {}
    order = np.append(np.argsort(is_widened, kind="stable"), len(is_widened))
    rows = triangularize_rows(joint.build_rows()[:, order])[:-1]
    rows[-is_widened.sum() :] /= factor
    rows = triangularize_rows(rows[:, np.argsort(order)])
    return joint.restore_center(build_conditional_priors(rows, joint.indices, labels))


def get_external_parents(priors: Priors, label: str, labels: Sequence[str]) -> list[str]:
    """Return the estimated coefficients outside the joint prior that `label`'s prior depends on."""
    if not isinstance(prior := priors[label], ConditionalNormal):
        return []
    parents = (labels[index] for index in np.flatnonzero(prior.loadings).tolist())
    return [name for name in parents if not isinstance(priors[name], ConditionalNormal | float)]
