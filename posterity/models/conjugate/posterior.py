"""Closed-form posteriors of a linear regression, with the noise known or Inverse-Gamma."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.linalg import solve_triangular

from posterity._utils.display import escape_result
from posterity.diagnostics.intervals import SUMMARY_COLUMNS, IntervalSpec
from posterity.exceptions import PosterityError, build_unknown_name_error, get_choice
from posterity.formula.design import Design, DesignRows
from posterity.models.conjugate.marginal import Marginal
from posterity.models.families import ADDS_NOISE
from posterity.numerics.least_squares import LeastSquaresSolution


@dataclass(frozen=True, eq=False, repr=False)
class LinearPosterior(ABC):
    """The exact posterior of a regression's parameters."""

    design: Design
    coefficients: tuple[str, ...]
    solution: LeastSquaresSolution

    @property
    def labels(self) -> tuple[str, ...]:
        return self.coefficients

    @property
    def mean(self) -> pd.Series:
        """The posterior location of the coefficients."""
        return pd.Series(self.solution.mean, index=self.coefficients)

    def marginal(self, label: str) -> Marginal:
        """One parameter's posterior. Its `.distribution` is a frozen SciPy distribution."""
        if label not in self.coefficients:
            raise build_unknown_name_error("parameter", label, self.labels)
        index = self.coefficients.index(label)
        spread = np.linalg.norm(self.solution.covariance_factor[index])
        return self._build_linear_marginal(self.solution.mean[index], spread, adds_noise=False)

    def summary(self, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """Return the columns of `fit.summary`, without the Monte Carlo diagnostics."""
        interval_spec = IntervalSpec(prob, interval)
        marginals = map(self.marginal, self.labels)
        rows = [
            (
                marginal.mean,
                marginal.sd,
                marginal.distribution.median(),
                *marginal.compute_interval(interval_spec),
            )
            for marginal in marginals
        ]
        table = pd.DataFrame(rows, list(self.labels), ["mean", "sd", "median", "lower", "upper"])
        table.attrs = interval_spec.attrs
        return table

    def predictive(self, new: object = None, *, kind: str = "observation") -> Marginal:
        """Return each complete row's predictive distribution, as one vector-valued marginal."""
        return self._build_predictive(self.design.rows(new), kind)

    def predict(
        self,
        new: object = None,
        *,
        kind: str = "observation",
        prob: float = 0.95,
        interval: str = "hdi",
    ) -> pd.DataFrame:
        """Return the table of `fit.predict`, computed in closed form."""
        interval_spec, rows = IntervalSpec(prob, interval), self.design.rows(new)
        result = self._build_predictive(rows, kind)
        columns = np.broadcast_arrays(
            result.mean, result.sd, *result.compute_interval(interval_spec)
        )
        table = rows.table(np.column_stack(columns), SUMMARY_COLUMNS)
        table.attrs = interval_spec.attrs
        return table

    def compute_mahalanobis_distances(self, draws: pd.DataFrame) -> np.ndarray:
        """Return squared Mahalanobis distances (draws,), chi-squared under this posterior."""
        offsets = draws[list(self.coefficients)].to_numpy() - self.solution.mean
        return (
            solve_triangular(self.solution.covariance_factor, offsets.T, check_finite=False) ** 2
        ).sum(0)

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return independent draws, of shape (count, labels)."""

    def _sample_offsets(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return (
            rng.standard_normal((count, len(self.coefficients))) @ self.solution.covariance_factor.T
        )

    @abstractmethod
    def _build_linear_marginal(
        self, center: np.ndarray, spread: np.ndarray, adds_noise: bool
    ) -> Marginal:
        """Return the posterior of x @ beta, where `spread` is |x @ covariance_factor|."""

    def _build_predictive(self, rows: DesignRows, kind: str) -> Marginal:
        adds_noise, matrix = get_choice("kind", kind, ADDS_NOISE), rows.matrix
        if self.design.formula.is_dynamic or len(self.coefficients) < matrix.shape[1]:
            raise PosterityError(
                "With walks or fixed coefficients there is no closed-form predictive. "
                "Use po.fit(model).predict()."
            )
        # A row of zeros has scale 0, which SciPy does not accept.
        spread = np.maximum(
            np.linalg.norm(matrix @ self.solution.covariance_factor, axis=1), 1e-150
        )
        return self._build_linear_marginal(
            matrix @ self.solution.mean + rows.offset, spread, adds_noise
        )

    @escape_result
    def __repr__(self) -> str:
        return f"Exact posterior, with a {IntervalSpec()}\n{self.summary()}"


@dataclass(frozen=True, eq=False, repr=False)
class NormalPosterior(LinearPosterior):
    """beta ~ Normal(mean, L L'), with L the solution's `covariance_factor` and known sds."""

    sigma: float

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.solution.mean + self._sample_offsets(count, rng)

    def _build_linear_marginal(
        self, center: np.ndarray, spread: np.ndarray, adds_noise: bool
    ) -> Marginal:
        return Marginal(stats.norm(center, np.hypot(spread, self.sigma * adds_noise)))


@dataclass(frozen=True, eq=False, repr=False)
class NIGPosterior(LinearPosterior):
    """beta | sigma2 ~ Normal(mean, sigma2 V), and sigma2 ~ InverseGamma(a, b).

    Each coefficient, and each prediction, is then Student's t with 2a degrees of freedom.
    """

    a: float
    b: float
    _log_evidence: float | None

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.coefficients, "sigma", "sigma2")

    @property
    def V(self) -> pd.DataFrame:
        cholesky_factor = self.solution.covariance_factor
        return pd.DataFrame(
            cholesky_factor @ cholesky_factor.T, self.coefficients, self.coefficients
        )

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of the response."""
        if self._log_evidence is None:
            raise PosterityError(
                "Jeffreys' prior is improper, so the evidence is undefined. Use a proper NIG prior."
            )
        return self._log_evidence

    def marginal(self, label: str) -> Marginal:
        if label == "sigma2":
            return Marginal(stats.invgamma(self.a, scale=self.b), self.a, is_symmetric=False)
        if label == "sigma":
            sigma_distribution = stats.gengamma(self.a, -2, scale=np.sqrt(self.b))
            return Marginal(sigma_distribution, 2 * self.a, is_symmetric=False)
        return super().marginal(label)

    def compute_mahalanobis_distances(self, draws: pd.DataFrame) -> np.ndarray:
        return super().compute_mahalanobis_distances(draws) / draws["sigma2"].to_numpy()

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        variances = self.b / rng.standard_gamma(self.a, (count, 1))
        sigmas = np.sqrt(variances)
        coefficients = self.solution.mean + sigmas * self._sample_offsets(count, rng)
        return np.hstack([coefficients, sigmas, variances])

    def _build_linear_marginal(
        self, center: np.ndarray, spread: np.ndarray, adds_noise: bool
    ) -> Marginal:
        scale = np.sqrt(self.b / self.a) * np.hypot(spread, adds_noise)
        return Marginal(stats.t(2 * self.a, center, scale), 2 * self.a)
