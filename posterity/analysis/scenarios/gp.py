"""Scorer for Gaussian process models: scored rows share the fit's GP, with independent noise."""

import numpy as np
from scipy.optimize import minimize

from posterity.analysis.refitting import require_converged
from posterity.analysis.scenarios.batches import ScenarioBatch
from posterity.analysis.scenarios.coefficients import (
    build_prior_rows,
)
from posterity.analysis.scenarios.gp_evidence import GPEvidence, SiteSpectra
from posterity.analysis.scenarios.observed import ScoredObservations
from posterity.exceptions import PosterityError
from posterity.models.gaussian_process.kernels import JITTER
from posterity.models.gaussian_process.likelihood import (
    SCALE_LABELS,
    apply_preconditioner,
    compute_preconditioner,
)
from posterity.models.gaussian_process.regression import GPRegression
from posterity.models.priors import Flat, NormalPriors
from posterity.numerics.least_squares import find_dependent_columns

FIXED_SCALES_METHOD = "exact at the median scales"
_VALUES_PER_BATCH = 2**19


class GPScorer:
    """Scores by log p(y, y_new) - log p(y), with the GP and the coefficients marginalised."""

    def __init__(self, observed: ScoredObservations, plug_in: bool) -> None:
        require_converged(observed.fit, "A score under a gp")
        model: GPRegression = observed.fit.model
        self.observed, self.field, values = observed, model.field, observed.fit.values
        reference_scales = {name: float(np.median(values[name])) for name in SCALE_LABELS}
        normal_priors = model.normal_priors
        self.estimate, scales = (
            values["beta"].mean(axis=1),
            {n: model.priors[n] for n in SCALE_LABELS},
        )
        self.methods = ["quadrature" if set(SCALE_LABELS) & set(model.labels) else "exact"]
        if plug_in:
            reference_scales, self.estimate = maximize_gp_likelihood(model, reference_scales)
            scales, normal_priors = dict(reference_scales), NormalPriors.from_priors(self.estimate)
            self.methods = ["plug-in"]
        elif observed.is_training_data and "sigma" in model.labels:
            # With duplicated rows the likelihood is unbounded as sigma tends to 0.
            scales, self.methods = dict(reference_scales), [FIXED_SCALES_METHOD]
        self.prior_sds, self.fixed_coefficients = (
            normal_priors.sds,
            np.where(normal_priors.is_free, 0, normal_priors.means),
        )
        training_columns = self._build_columns(model.design.matrix, model.working)
        prior_rows = build_prior_rows(normal_priors, reference_scales["sigma"])
        self.preconditioner = compute_preconditioner(np.vstack([training_columns, prior_rows]))
        self.preconditioner[-1, -1] = 1  # the response must stay in the units of the scales
        self.training_columns = apply_preconditioner(training_columns, self.preconditioner).T
        self.evidence = GPEvidence(
            scales, reference_scales, apply_preconditioner(prior_rows, self.preconditioner)
        )
        self.training_log_evidence = self.evidence(
            SiteSpectra(self.field, self.field.sites), self.training_columns[None]
        )[0]
        self._cached_spectra: SiteSpectra | None = None
        # Residuals are relative to the GP's posterior mean at the reference scales.
        self.correlation = model.explicit_likelihood.correlation
        eigenvalues, vectors = self.correlation.eigendecompose(reference_scales["lengthscale"])
        residuals = (
            model.explicit_likelihood.rows
            @ model.explicit_likelihood.r_factor
            @ np.append(-self.estimate, 1)
        )
        noise_ratio = (reference_scales["sigma"] / reference_scales["sigma_gp"]) ** 2 + JITTER
        self.kriging_weights = vectors @ (residuals @ vectors / (eigenvalues + noise_ratio))
        values_per_scenario = len(self.preconditioner) * max(
            len(observed.response), len(self.preconditioner) * len(training_columns)
        )
        self.max_batch_size = max(1, min(_VALUES_PER_BATCH // values_per_scenario, 64))

    def _build_columns(self, matrix: np.ndarray, response: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [matrix[:, self.prior_sds > 0], response - matrix @ self.fixed_coefficients]
        )

    def __call__(self, batch: ScenarioBatch) -> np.ndarray:
        rows, shape = batch.encode_rows(self.observed), (len(batch), len(self.observed.response))
        response = np.tile(self.observed.response, len(batch)) - rows.offset
        scored_columns = (
            apply_preconditioner(self._build_columns(rows.matrix, response), self.preconditioner)
            .reshape(*shape, -1)
            .mT
        )
        training = np.broadcast_to(
            self.training_columns, (len(batch), *self.training_columns.shape)
        )
        columns = np.concatenate([training, scored_columns], axis=2)
        residuals = (response - rows.matrix @ self.estimate).reshape(shape)
        locations, results = rows.specials[0].reshape(*shape, -1), np.zeros((3, 1, len(batch)))
        is_shared = (locations == locations[0]).all()
        for selection in (
            [slice(None)] if is_shared else [slice(k, k + 1) for k in range(len(batch))]
        ):
            sites = self._get_site_spectra(np.vstack([self.field.sites, locations[selection][0]]))
            results[0, 0, selection] = (
                self.evidence(sites, columns[selection]) - self.training_log_evidence
            )
            results[1, 0, selection] = (
                (residuals[selection] - self._predict_gp_mean(locations[selection][0])) ** 2
            ).sum(axis=1)
        return results

    def _get_site_spectra(self, locations: np.ndarray) -> SiteSpectra:
        self._cached_spectra = cached = self._cached_spectra or SiteSpectra(self.field, locations)
        return (
            cached
            if np.array_equal(cached.sites, locations)
            else SiteSpectra(self.field, locations)
        )

    def _predict_gp_mean(self, locations: np.ndarray) -> np.ndarray:
        lengthscale = self.evidence.reference_scales["lengthscale"]
        return (
            self.field.compute_covariances(self.correlation, lengthscale, locations)[0]
            @ self.kriging_weights
        )


def maximize_gp_likelihood(
    model: GPRegression, initial_scales: dict[str, float]
) -> tuple[dict[str, float], np.ndarray]:
    """Return the scales and the coefficients (p,) that maximise the GP marginal likelihood.

    The coefficients are profiled out by generalised least squares. Each free log scale is searched
    within 8 of its value in `initial_scales`.
    """
    flat_priors = NormalPriors.from_priors(
        model.fixed.get(label, Flat()) for label in model.coefficients
    )
    free_names = [name for name in SCALE_LABELS if name in model.labels]
    if len(find_dependent_columns(model.r_factor[:, :-1][:, flat_priors.is_free], model.count)):
        raise PosterityError("The terms are collinear, so use method='predictive'.")

    def evaluate_profile(log_scales: np.ndarray) -> tuple[float, dict[str, float], np.ndarray]:
        scales = initial_scales | dict(zip(free_names, np.exp(log_scales), strict=True))
        point = np.array([scales[name] for name in SCALE_LABELS])
        beta = flat_priors.insert_fixed(
            flat_priors.solve_posterior(model.compute_whitened_factor(point)).mean
        )
        return -model.explicit_likelihood.evaluate(np.append(point, beta)[None])[0][0], scales, beta

    log_scales = np.log([initial_scales[name] for name in free_names])
    if free_names:
        bounds = np.column_stack([log_scales - 8, log_scales + 8])
        log_scales = minimize(
            lambda point_logs: evaluate_profile(point_logs)[0],
            log_scales,
            jac="3-point",
            bounds=bounds,
        ).x
    return evaluate_profile(log_scales)[1:]
