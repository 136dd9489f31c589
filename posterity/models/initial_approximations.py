"""Gaussian approximations of a regression's posterior, to initialise the mode search."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from posterity.models.families import Family, Outcomes
from posterity.models.fisher_scoring import estimate_posterior_sd
from posterity.models.priors import NormalPriors, Prior
from posterity.models.sampling import InitialApproximation
from posterity.numerics.least_squares import LeastSquaresSolution
from posterity.numerics.robust_regression import fit_robust_regressions

_SAMPLE_ROW_COUNT = 200
_PHI_GRID = np.geomspace(1e-2, 1e10, 29)
_NU_GRID = np.geomspace(0.5, 64, 8)


@dataclass(frozen=True, eq=False)
class Initializer:
    """Builds initial approximations from `matrix` (rows, coefficients) and its R factor."""

    family: Family
    matrix: np.ndarray
    outcomes: Outcomes
    factor: np.ndarray
    count: int
    coefficients: tuple[str, ...]
    priors: Mapping[str, Prior | float]

    @cached_property
    def normals(self) -> NormalPriors:
        return NormalPriors.from_priors(self.priors[label] for label in self.coefficients)

    def _insert_fixed(self, solution: LeastSquaresSolution) -> np.ndarray:
        return self.normals.insert_fixed(solution.mean)

    @cached_property
    def may_have_prior_mode(self) -> bool:
        """Whether a mode near the prior mean, with inflated noise, could have appreciable mass.

        Moving from the likelihood's mode costs about 1/3 in log density per row. The gain is at
        most the priors' penalty at the least-squares estimate.
        """
        residual_df = self.count - len(self.coefficients)
        if residual_df < 50:
            return True
        response_rms = np.linalg.norm(self.factor[:, -1]) / np.sqrt(self.count) or 1.0
        fitted = self.normals.solve_posterior(self.factor * (1e4 / response_rms)).mean
        scores = self.normals.build_rows() @ np.append(fitted, -1)
        return bool(scores @ scores / 2 + 12 > residual_df / 4)

    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        """Return approximations that each keep a random subset of the priors and widen the rest."""
        sds = self.normals.sds
        approximations = [
            self.fit_approximation(self.normals, is_trusted=np.zeros(len(sds), dtype=bool))
        ]
        if count > 1 and self.family.has_heavy_tails and len(self.matrix) > len(sds):
            approximations += self._fit_robust_approximations(rng)[: max(3, count // 2)]
            is_log_concave = all(
                p.is_log_concave for p in self._get_free_priors(self.coefficients).values()
            )
            if is_log_concave and not self.may_have_prior_mode:
                return approximations
        for trusted_fraction in np.linspace(
            1, 0, max(0, min(count - len(approximations), 2 ** min(len(sds), 5)))
        ):
            is_trusted = (rng.random(len(sds)) < trusted_fraction) & np.isfinite(sds)
            approximations.append(
                self.fit_approximation(
                    self.normals.scale_sds(np.where(is_trusted, 1, 1e3)), is_trusted
                )
            )
        return approximations

    def _get_free_priors(self, labels: tuple[str, ...]) -> dict[str, Prior]:
        return {label: p for label in labels if isinstance(p := self.priors[label], Prior)}

    def fit_approximation(
        self, priors: NormalPriors, is_trusted: np.ndarray
    ) -> InitialApproximation:
        """Alternate weighted least squares under `priors` with updates of the noise estimate.

        `is_trusted` (coefficients,) marks those that the first pass holds at their prior means.
        """
        inverse_noise_sd = self._estimate_noise(None)[0]
        # Estimate the auxiliary parameters first with trusted coefficients at their prior means.
        for scaled in (priors.scale_sds(np.where(is_trusted, 1e-6, 1)), priors)[
            not is_trusted.any() :
        ]:
            beta = self._insert_fixed(scaled.solve_posterior(self.factor * inverse_noise_sd))
            inverse_noise_sd, parameters = self._estimate_noise(beta)
        if self.family.has_sigma and not is_trusted.any():
            beta = self._insert_fixed(priors.solve_posterior(self.factor * inverse_noise_sd))
            inverse_noise_sd, parameters = self._estimate_noise(beta)
        return self._append_auxiliary_parameters(
            priors.solve_posterior(self.factor * inverse_noise_sd), parameters
        )

    def _append_auxiliary_parameters(
        self, solution: LeastSquaresSolution, parameters: Mapping[str, float]
    ) -> InitialApproximation:
        free = self._get_free_priors(self.family.parameters)
        values = np.array([parameters[label] for label in free])
        cholesky_factor = block_diag(
            solution.covariance_factor,
            np.diag(
                [estimate_posterior_sd(label, parameters[label], self.count) for label in free]
            ),
        )
        return InitialApproximation(
            [*self._get_free_priors(self.coefficients), *free],
            np.append(solution.mean, values),
            cholesky_factor,
        )

    @cached_property
    def _sample_rows(self) -> slice:
        return slice(None, None, len(self.matrix) // _SAMPLE_ROW_COUNT + 1)

    def _estimate_noise(self, beta: np.ndarray | None) -> tuple[float, dict[str, float]]:
        """Return 1 / sd of the working response, and the auxiliary parameters, at `beta`."""
        family, indices, outcomes = self.family, self._sample_rows, self.outcomes
        parameters = {label: self._get_typical_value(label) for label in family.parameters}
        if "sigma" in self._get_free_priors(family.parameters) and self.count > len(
            self._get_free_priors(self.coefficients)
        ):
            residuals = self.factor[:, -1] if beta is None else self.factor @ [*beta, -1]
            parameters["sigma"] = (
                np.linalg.norm(residuals) / np.sqrt(self.count) or parameters["sigma"]
            )
        if family.is_gaussian or not len(self.matrix):
            return 1 / parameters.get("sigma", 1.0), parameters
        trials = None if outcomes.trials is None else outcomes.trials[indices]
        predictor = family.compute_working_response(outcomes.response[indices], trials)
        if beta is not None:
            predictor = self.matrix[indices] @ beta + outcomes.offset[indices]
            parameters = self._optimize_shape_parameters(predictor, parameters)
        information = np.mean(family.compute_information(predictor, parameters, trials))
        return float(np.sqrt(information)) if 0 < information < np.inf else 1.0, parameters

    def _get_typical_value(self, label: str) -> float:
        prior = self.priors[label]
        typical_value = prior.centre or prior.width if isinstance(prior, Prior) else prior
        return typical_value if np.isfinite(typical_value) else 1.0

    def _optimize_shape_parameters(
        self, predictor: np.ndarray, parameters: dict[str, float]
    ) -> dict[str, float]:
        """Return `parameters` with phi or nu maximised on a grid, given the subsample predictor."""
        indices, outcomes = self._sample_rows, self.outcomes
        weights = outcomes.frequencies[indices] * self.count / outcomes.frequencies[indices].sum()
        for label, prior in self._get_free_priors(self.family.parameters).items():
            if label != "sigma":
                grid = np.append(
                    _NU_GRID if label == "nu" else _PHI_GRID, self._get_typical_value(label)
                )
                candidates = {**parameters, label: grid}
                log_densities = self.family.log_density(
                    outcomes.response[indices, None], predictor[:, None], candidates
                )
                log_posterior = weights @ log_densities + prior.log_density(grid) + np.log(grid)
                parameters = {
                    **parameters,
                    label: grid[np.nan_to_num(log_posterior, nan=-np.inf).argmax()],
                }
        return parameters

    def _fit_robust_approximations(self, rng: np.random.Generator) -> list[InitialApproximation]:
        """Return robust fits with distinct sets of outliers, most probable first."""
        free, outcomes = self.normals.is_free, self.outcomes
        inverse_noise_sd, parameters = self._estimate_noise(None)
        # In these coordinates the columns are nearly orthonormal, so normal equations are stable.
        reference = self.normals.solve_posterior(self.factor * inverse_noise_sd)
        max_row_count = max(400, 30 * len(free))
        indices = np.sort(rng.permutation(len(self.matrix))[:max_row_count])
        basis = self.matrix[indices][:, free] @ reference.covariance_factor
        residuals = (outcomes.response - outcomes.offset)[indices] - self.matrix[
            indices
        ] @ self._insert_fixed(reference)
        prior_rows = self.normals.build_rows()
        penalty_rows = np.column_stack(
            [
                prior_rows[:, :-1] @ reference.covariance_factor,
                prior_rows @ np.append(-reference.mean, 1),
            ]
        )
        frequencies = (
            outcomes.frequencies[indices] * self.count / outcomes.frequencies[indices].sum()
        )
        free_scales = self._get_free_priors(self.family.parameters)
        nu = 1.0 if "nu" in free_scales else parameters["nu"]
        sigma = None if "sigma" in free_scales else parameters["sigma"]
        approximations = []
        for shift, scale, precision in fit_robust_regressions(
            basis, residuals, frequencies, penalty_rows, nu, sigma, rng
        ):
            cholesky_factor = (
                reference.covariance_factor @ np.linalg.inv(np.linalg.cholesky(precision)).T
            )
            solution = LeastSquaresSolution(
                reference.mean + reference.covariance_factor @ shift, cholesky_factor, 0.0
            )
            predictor = self.matrix[self._sample_rows] @ self._insert_fixed(solution)
            predictor += outcomes.offset[self._sample_rows]
            candidates = {
                **parameters,
                "sigma": sigma or scale * (1.3 if "nu" in free_scales else 1),
            }
            approximations.append(
                self._append_auxiliary_parameters(
                    solution, self._optimize_shape_parameters(predictor, candidates)
                )
            )
        return approximations
