"""Regression under the regularised horseshoe prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from posterity.exceptions import PosterityError
from posterity.models import fisher_scoring
from posterity.models.default_priors.pilot import PRIOR_WIDTH
from posterity.models.graph_spec import (
    GraphComponent,
    GraphSpec,
    Scope,
    build_prior_component,
    get_known_dimension,
    get_pymc_arguments,
)
from posterity.models.groups.algebra import ConditionalEffects
from posterity.models.priors import (
    ConditionalNormal,
    Flat,
    Horseshoe,
    Normal,
    Prior,
    Support,
    round_significant,
)
from posterity.models.regression import Regression
from posterity.models.sampling import InitialApproximation, SamplingSpec
from posterity.models.terms.fixed import PriorScaler

_EM_ITERATIONS = 12


def fill_horseshoe_scales(
    priors: Mapping[str, Prior | float], scaler: PriorScaler
) -> dict[str, Prior | float]:
    """Return `priors`, with each horseshoe's missing scales computed from its column's sd."""
    horseshoes = {label: prior for label, prior in priors.items() if isinstance(prior, Horseshoe)}
    if len({prior.slab_df for prior in horseshoes.values()}) > 1:
        raise PosterityError("Horseshoe priors share one slab. Give them all the same slab_df.")
    if all(prior.scale and prior.slab_scale for prior in horseshoes.values()):
        return dict(priors)
    spread, matrix, weights = (
        scaler.center_and_spread[1],
        scaler.design.matrix,
        scaler.outcomes.weights,
    )
    centered = matrix - scaler.has_intercept * np.average(matrix, axis=0, weights=weights)
    sizes = np.sqrt(np.average(centered**2, axis=0, weights=weights))
    sizes = np.where(np.ptp(matrix, axis=0) > 0, sizes, scaler.column_sizes)
    # Piironen and Vehtari's p0 / (p - p0) sigma / sqrt(n), with a logit's sigma of 2 for any link.
    expected_nonzero_count = max(len(horseshoes) / 10, 0.5)
    noise = spread * (1 if scaler.family.has_sigma else 2)
    scale = (
        expected_nonzero_count
        / (len(horseshoes) - expected_nonzero_count)
        * noise
        / np.sqrt(scaler.count)
    )
    for label, size in zip(scaler.design.encoder.labels, sizes, strict=True):
        if prior := horseshoes.get(label):
            slab = prior.slab_scale or round_significant(PRIOR_WIDTH * spread / size)
            horseshoes[label] = Horseshoe(
                prior.scale or round_significant(scale / size), slab, prior.slab_df
            )
    return {**priors, **horseshoes}


@dataclass(frozen=True, eq=False)
class _GaussianApproximation:
    parameters: dict[str, float]
    information: np.ndarray
    information_vector: np.ndarray
    """Each shrunk b has log likelihood about information_vector * b - information * b^2 / 2."""
    shift: np.ndarray
    """(unshrunk, shrunk): the regression of the free unshrunk coefficients on the shrunk ones."""
    center: np.ndarray
    cholesky_factor: np.ndarray
    """With `center`, the Normal approximation of unshrunk - shift @ shrunk."""


class HorseshoeRegression(Regression):
    """Regression under the regularised horseshoe (Piironen and Vehtari 2017).

    Each shrunk coefficient is sampled as a z-score of its approximate posterior given its prior sd.
    This partial non-centring avoids a funnel whether the likelihood or the prior dominates.
    """

    @cached_property
    def shrunk_labels(self) -> list[str]:
        return [label for label in self.coefficients if isinstance(self.priors[label], Horseshoe)]

    @cached_property
    def _unshrunk_labels(self) -> list[str]:
        return [
            label for label in self.coefficients if not isinstance(self.priors[label], Horseshoe)
        ]

    @property
    def is_high_dimensional(self) -> bool:
        return True

    @cached_property
    def _scales(self) -> dict[str, Any]:
        priors: list[Any] = [self.priors[label] for label in self.shrunk_labels]
        return {
            "shrunk_scale": np.array([prior.scale for prior in priors]),
            "slab_scale": np.array([prior.slab_scale for prior in priors]),
            "slab_df": priors[0].slab_df,
        }

    @cached_property
    def _approximation(self) -> _GaussianApproximation:
        """A sparse Gaussian approximation by EM, with a Cauchy prior in place of the horseshoe."""
        normals = self.normal_priors
        means, sds = normals.means, normals.sds
        initial = self.initializer.fit_approximation(normals, np.zeros(len(sds), dtype=bool))
        start = dict(zip(initial.labels, initial.mean, strict=True)) | self.fixed
        parameters = {label: start[label] for label in self.family.parameters}
        is_free = sds > 0
        is_shrunk = np.isin(self.coefficients, self.shrunk_labels)[is_free]
        base_predictor = self.design.matrix @ np.where(is_free, 0, means) + self.outcomes.offset
        matrix, precisions = self.design.matrix[:, is_free], sds[is_free] ** -2.0
        rows = replace(normals, sds=is_free * 1.0).build_rows()
        transform, targets = rows[:, :-1], rows[:, -1]
        beta, rng = initial.mean[: is_free.sum()], np.random.default_rng(0)
        for _ in range(_EM_ITERATIONS):
            weights, information_vector = fisher_scoring.linearize_likelihood(
                self, base_predictor, matrix @ beta, parameters
            )
            previous_parameters = parameters
            precision_matrix = (matrix.T * weights) @ matrix + (
                transform.T * precisions
            ) @ transform
            covariance = fisher_scoring.invert_positive_definite(precision_matrix)
            step = (
                covariance @ (information_vector @ matrix + (precisions * targets) @ transform)
                - beta
            )
            beta = beta + fisher_scoring.compute_step_fraction(self, matrix @ step) * step
            posterior_variances = np.diag(covariance)[is_shrunk]
            information = np.maximum(1 / posterior_variances - precisions[is_shrunk], 0)
            beta_draw = beta + np.linalg.cholesky(covariance) @ rng.standard_normal(len(beta))
            parameters = fisher_scoring.optimize_auxiliary_parameters(
                self, base_predictor + matrix @ beta_draw, parameters
            )
            variances = (
                self._scales["shrunk_scale"] ** 2 + beta[is_shrunk] ** 2 + posterior_variances
            ) / 2
            precisions[is_shrunk] = 1 / variances + self._scales["slab_scale"] ** -2.0
        is_real = np.array(
            [p.support == "real" for p in self._get_free_priors(self._unshrunk_labels).values()],
            dtype=bool,
        )
        unshrunk_covariance = fisher_scoring.invert_positive_definite(
            precision_matrix[~is_shrunk][:, ~is_shrunk]
        )
        shift = -unshrunk_covariance @ precision_matrix[~is_shrunk][:, is_shrunk] * is_real[:, None]
        center = beta[~is_shrunk] - shift @ beta[is_shrunk]
        return _GaussianApproximation(
            previous_parameters,
            information,
            beta[is_shrunk] / posterior_variances,
            shift,
            center,
            np.linalg.cholesky(unshrunk_covariance),
        )

    def _build_graph_spec(
        self, likelihood: GraphComponent, whitening: Mapping[str, Any]
    ) -> tuple[GraphSpec, list[str]]:
        coefficients, *others = self.blocks
        unshrunk_block = replace(
            coefficients, name="unshrunk", labels=tuple(self._unshrunk_labels), dimension="unshrunk"
        )
        # These are the priors of gamma = transform @ beta, as in `NormalPriors`.
        priors = {
            label: Normal(prior.mean, prior.sd) if isinstance(prior, ConditionalNormal) else prior
            for label, prior in self.priors.items()
        }
        identity, shifted = np.eye(len(self.coefficients)), []
        transform = self.normal_priors.decorrelate(identity)
        if whitening:
            # The sampled variable is the coefficient minus its shift, so its prior is added later.
            shifted_priors = {
                label: prior
                for label in self._unshrunk_labels
                if isinstance(prior := priors[label], Prior) and prior.support == "real"
            }
            priors |= dict.fromkeys(shifted_priors, Flat())
            shifted.append(
                _build_shifted_prior_component(shifted_priors, self.coefficients, transform)
            )
        prior_components = [
            build_prior_component(block, priors) for block in (*others, unshrunk_block)
        ]
        label_indices = {
            label: index
            for index, label in enumerate([*self.shrunk_labels, *self._unshrunk_labels])
        }
        data = {
            **self._scales,
            **whitening,
            "order": np.array([label_indices[label] for label in self.coefficients]),
        }
        shrunk = GraphComponent(
            _add_shrunk_coefficients, data, (len(self.shrunk_labels), bool(whitening))
        )
        components = [component for component, _ in prior_components]
        inverse = {} if whitening else {"inverse_transform": self.normal_priors.correlate(identity)}
        joined = GraphComponent(_add_coefficient_vector, inverse, (bool(inverse),))
        ordered = [*components, shrunk, joined, *shifted, likelihood]
        return GraphSpec(ordered), [
            *(label for _, block_labels in prior_components for label in block_labels),
            *self._latent_labels,
        ]

    @cached_property
    def _latent_labels(self) -> list[str]:
        local_labels = (
            f"{name} {label}" for name in ("log lambda", "standard") for label in self.shrunk_labels
        )
        return ["log tau", "log slab", *local_labels]

    def _build_reference_spec(self) -> GraphSpec:
        return self._build_graph_spec(self._build_observed_component(), {})[0]

    def build_sampling_spec(self) -> SamplingSpec:
        approximation = self._approximation
        shift = np.zeros((len(self._unshrunk_labels), len(self.shrunk_labels)))
        shift[
            np.isin(self._unshrunk_labels, list(self._get_free_priors(self._unshrunk_labels)))
        ] = approximation.shift
        whitening = {
            "information": approximation.information,
            "information_vector": approximation.information_vector,
            "shift": shift,
        }
        whitening |= {"reference_sigma": np.array(approximation.parameters.get("sigma", 1.0))}
        graph_spec, labels = self._build_graph_spec(self._build_summed_component(), whitening)
        free = self._get_free_priors(labels)
        supports: dict[str, Support] = {k: free[k].support if k in free else "real" for k in labels}
        return SamplingSpec(
            graph_spec,
            supports,
            False,
            evaluation_cost_ns=self.family.estimate_cost_ns(*self.design.matrix.shape),
        )

    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        approximation = self._approximation
        scales = {
            label: approximation.parameters[label]
            for label in self._get_free_priors(approximation.parameters)
        }
        scale_sds = [
            fisher_scoring.estimate_posterior_sd(label, value, self.count)
            for label, value in scales.items()
        ]
        center = np.concatenate(
            [list(scales.values()), approximation.center, np.zeros(len(self._latent_labels))]
        )
        cholesky_factor = np.pad(
            block_diag(np.diag(scale_sds), approximation.cholesky_factor, 1),
            ((0, len(self._latent_labels) - 1), (0, 0)),
        )
        return [
            InitialApproximation(
                [*scales, *self._get_free_priors(self._unshrunk_labels), *self._latent_labels],
                center,
                cholesky_factor,
            )
        ]

    def sample_marginalized_parameters(
        self, sampled: dict[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        latent_draws, approximation = (
            np.array([sampled[label] for label in self._latent_labels]).T,
            self._approximation,
        )
        local_scales, normals = np.hsplit(latent_draws[:, 2:], 2)
        sds = _compute_prior_sds(
            self._scales,
            np.exp(latent_draws[:, :1]),
            np.exp(local_scales),
            np.exp(latent_draws[:, 1:2]),
        )
        precision_ratio = (
            (approximation.parameters["sigma"] / sampled["sigma"][:, None]) ** 2
            if "sigma" in sampled
            else 1
        )
        conditional = ConditionalEffects(
            [{0: sds}],
            [[approximation.information]],
            [approximation.information_vector],
            precision_ratio,
        )
        shrunk = (sds * conditional.transform_normals([normals])[0]).T
        sampled.update(zip(self.shrunk_labels, shrunk, strict=True))
        for label, shift in zip(
            self._get_free_priors(self._unshrunk_labels), approximation.shift @ shrunk, strict=True
        ):
            sampled[label] = sampled[label] + shift


def _compute_prior_sds(scales: Mapping[str, Any], tau: Any, local_scales: Any, slab: Any) -> Any:
    """Return sd, where 1 / sd^2 = 1 / (scale tau lambda)^2 + 1 / (slab_scale^2 c^2).

    `local_scales` is lambda, of shape (..., shrunk coefficients), and `slab` is c^2.
    """
    unregularized_sds = scales["shrunk_scale"] * tau * local_scales
    return (
        unregularized_sds / (1 + unregularized_sds**2 / (scales["slab_scale"] ** 2 * slab)) ** 0.5
    )


def _add_shrunk_coefficients(scope: Scope, size: int, is_whitened: bool) -> None:
    import pymc as pm

    half = scope["slab_df"] / 2
    tau, slab = pm.HalfCauchy("tau", 1), pm.InverseGamma("slab", half, half)
    sds = _compute_prior_sds(scope, tau, pm.HalfCauchy("lambda", 1, shape=size), slab)
    if not is_whitened:
        scope["shrunk"] = sds * pm.Normal("standard", shape=size)
        return
    precision_ratio = (scope["reference_sigma"] / scope["sigma"]) ** 2 if "sigma" in scope else 1.0
    conditional = ConditionalEffects(
        [{0: sds}], [[scope["information"]]], [scope["information_vector"]], precision_ratio
    )
    (standard,) = conditional.transform_normals([pm.Flat("standard", shape=size)])
    density = pm.logp(pm.Normal.dist(), standard) - pm.math.log(conditional.pivots[0])
    pm.Potential("horseshoe", density.sum())
    scope["shrunk"] = sds * standard
    if "unshrunk" in scope:
        scope["unshrunk"] += scope["shift"] @ scope["shrunk"]


def _build_shifted_prior_component(
    priors: Mapping[str, Prior], labels: Sequence[str], transform: np.ndarray
) -> GraphComponent:
    data: dict[str, Any] = {}
    layout = []
    for kind in dict.fromkeys(map(type, priors.values())):
        members = {label: prior for label, prior in priors.items() if type(prior) is kind}
        layout.append(kind)
        data[f"shifted_{kind.__name__}_rows"] = transform[list(map(labels.index, members))]
        for name in next(iter(members.values())).parameters:
            data[f"shifted_{kind.__name__}_{name}"] = [p.parameters[name] for p in members.values()]
    return GraphComponent(_add_shifted_priors, data, tuple(layout))


def _add_shifted_priors(scope: Scope, *kinds: Any) -> None:
    import pymc as pm

    for kind in kinds:
        prior = getattr(pm, kind.distribution).dist(**get_pymc_arguments(scope, "shifted", kind))
        gamma = scope[f"shifted_{kind.__name__}_rows"] @ scope["beta"]
        pm.Potential(f"shifted_{kind.__name__}", pm.logp(prior, gamma).sum())


def _add_coefficient_vector(scope: Scope, is_decorrelated: bool) -> None:
    import pymc as pm

    parts = [scope[name] for name in ("shrunk", "unshrunk") if name in scope]
    joined = pm.math.concatenate(parts)[scope["order"]]
    beta = scope["inverse_transform"] @ joined if is_decorrelated else joined
    scope["beta"] = pm.Deterministic("beta", beta, dims=get_known_dimension("coefficient"))
