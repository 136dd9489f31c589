"""Linear regression under a joint prior, whose posterior is Normal-Inverse-Gamma."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from posterity.models.checks.propriety import check_collinearity, require_noise, require_row_count
from posterity.models.graph_spec import GraphComponent, GraphSpec, Scope, get_known_dimension
from posterity.models.model import Model
from posterity.models.priors import Support
from posterity.models.priors.conjugate import NIG, Jeffreys
from posterity.models.sampling import InitialApproximation, SamplingSpec
from posterity.numerics.least_squares import solve_least_squares

if TYPE_CHECKING:
    from posterity.models.conjugate.posterior import NIGPosterior


class ConjugateRegression(Model):
    """y = X beta + Normal(0, sigma), sampled in sigma2."""

    _exact_posterior: NIGPosterior

    def _build_prior_component(self) -> GraphComponent:
        raise NotImplementedError

    def explain_no_closed_form(self) -> None:
        return None

    def _build_reference_spec(self) -> GraphSpec:
        return GraphSpec([self._build_prior_component(), self._build_observed_component()])

    def build_sampling_spec(self) -> SamplingSpec:
        supports: dict[str, Support] = {"sigma2": "positive"}
        supports |= dict.fromkeys(self.design.encoder.labels, "real")
        graph_spec = GraphSpec([self._build_prior_component(), self._build_summed_component()])
        return SamplingSpec(
            graph_spec, supports, is_unimodal=True, evaluation_cost_ns=self.r_factor.size / 10
        )

    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        exact = self._exact_posterior
        variance = exact.b / exact.a
        cholesky_factor = block_diag(
            np.sqrt(variance) * exact.solution.covariance_factor, variance / np.sqrt(exact.a)
        )
        labels = [*exact.coefficients, "sigma2"]
        return [
            InitialApproximation(labels, np.append(exact.solution.mean, variance), cholesky_factor)
        ]

    def sample_marginalized_parameters(
        self, sampled: dict[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        sampled["sigma"] = np.sqrt(sampled["sigma2"])

    def _check_propriety(self, is_flat: bool, shape: float) -> tuple[str, ...]:
        labels = self.design.encoder.labels
        flat_mask = np.full(len(labels), is_flat)
        notes = check_collinearity(self.r_factor, self.count, labels, flat_mask)
        if shape <= 2:
            notes.append(
                "With so few rows, some posterior means or sds are infinite, and those of the "
                "draws mean nothing. Read the medians and intervals."
            )
        return tuple(notes)


class NIGRegression(ConjugateRegression):
    priors: NIG

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return self._check_propriety(is_flat=False, shape=self.priors.a + self.count / 2)

    @cached_property
    def _exact_posterior(self) -> NIGPosterior:  # type: ignore[override]
        """The conjugate update, by least squares on the data rows and the whitened prior rows.

        V_n = (V^-1 + X'X)^-1,  mean_n = V_n (V^-1 mean + X'y)
        a_n = a + n / 2,  b_n = b + residual_norm^2 / 2
        """
        from posterity.models.conjugate.posterior import NIGPosterior

        prior, row_count = self.priors, self.count
        prior_cholesky = np.linalg.cholesky(prior.V)
        prior_rows = np.column_stack([np.eye(len(prior.mean)), prior.mean])
        solution = solve_least_squares(
            self.r_factor, solve_triangular(prior_cholesky, prior_rows, lower=True)
        )
        a, b = prior.a + row_count / 2, prior.b + solution.residual_norm**2 / 2
        log_evidence = (
            np.log(np.abs(np.diag(solution.covariance_factor)) / np.diag(prior_cholesky)).sum()
            + (prior.a * math.log(prior.b) - math.lgamma(prior.a))
            - (a * math.log(b) - math.lgamma(a))
            - row_count / 2 * math.log(2 * math.pi)
        )
        labels = self.design.encoder.labels
        return NIGPosterior(self.design, labels, solution, a, b, float(log_evidence))

    @property
    def _is_diagonal(self) -> bool:
        return np.count_nonzero(self.priors.V) == len(self.priors.V)

    def _build_prior_component(self) -> GraphComponent:
        prior = self.priors
        cholesky_factor = (
            np.sqrt(np.diag(prior.V)) if self._is_diagonal else np.linalg.cholesky(prior.V)
        )
        data = {"prior_mean": prior.mean, "prior_root": cholesky_factor, "a": prior.a, "b": prior.b}
        return GraphComponent(_add_nig_prior, data, (len(prior.mean), self._is_diagonal))

    def prior_lines(self) -> list[tuple[str, str]]:
        prior, labels = self.priors, self.design.encoder.labels
        lines = [
            (f"{label} | sigma2", f"~ Normal(mean={mean:.6g}, variance={spread:.6g} * sigma2)")
            for label, mean, spread in zip(labels, prior.mean, np.diag(prior.V), strict=True)
        ]
        for i, j in zip(*np.nonzero(np.triu(prior.V, 1)), strict=True):
            lines.append((f"cov({labels[i]}, {labels[j]})", f"= {prior.V[i, j]:.6g} * sigma2"))
        noise = f"~ InverseGamma(shape={prior.a:.6g}, scale={prior.b:.6g})  (jointly NIG)"
        return [*lines, ("sigma2", noise)]


class JeffreysRegression(ConjugateRegression):
    priors: Jeffreys

    @property
    def _shape(self) -> float:
        return (self.count - self.design.matrix.shape[1]) / 2

    @cached_property
    def notes(self) -> tuple[str, ...]:
        require_row_count(self.count, len(self.r_factor), "Jeffreys' prior")
        notes = self._check_propriety(is_flat=True, shape=self._shape)
        require_noise(self.r_factor, self.count)
        return notes

    @cached_property
    def _exact_posterior(self) -> NIGPosterior:  # type: ignore[override]
        from posterity.models.conjugate.posterior import NIGPosterior

        solution, labels = solve_least_squares(self.r_factor), self.design.encoder.labels
        b = solution.residual_norm**2 / 2
        return NIGPosterior(self.design, labels, solution, self._shape, b, None)

    def _build_prior_component(self) -> GraphComponent:
        return GraphComponent(_add_jeffreys_prior, options=(self.design.matrix.shape[1],))

    def prior_lines(self) -> list[tuple[str, str]]:
        return [("coefficients", "~ Flat()"), ("sigma2", "has density 1 / sigma2  (Jeffreys)")]


CONJUGATE_MODELS: dict[type, type[ConjugateRegression]] = {
    NIG: NIGRegression,
    Jeffreys: JeffreysRegression,
}


def _add_nig_prior(scope: Scope, size: int, is_diagonal: bool) -> None:
    import pymc as pm

    variance = pm.InverseGamma("sigma2", alpha=scope["a"], beta=scope["b"])
    scope["sigma"] = pm.Deterministic("sigma", pm.math.sqrt(variance))
    cholesky_factor = scope["sigma"] * scope["prior_root"]
    normal, spread = (
        (pm.Normal, {"sigma": cholesky_factor})
        if is_diagonal
        else (pm.MvNormal, {"chol": cholesky_factor})
    )
    dims = get_known_dimension("coefficient")
    scope["beta"] = normal("beta", mu=scope["prior_mean"], **spread, shape=size, dims=dims)


def _add_jeffreys_prior(scope: Scope, size: int) -> None:
    import pymc as pm

    variance = pm.HalfFlat("sigma2")
    pm.Potential("jeffreys", -pm.math.log(variance))
    scope["sigma"] = pm.Deterministic("sigma", pm.math.sqrt(variance))
    scope["beta"] = pm.Flat("beta", shape=size, dims=get_known_dimension("coefficient"))
