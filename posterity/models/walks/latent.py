"""Random-walk coefficients for non-Gaussian families, where no filter marginalises them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from posterity.exceptions import PosterityError, format_list
from posterity.models.graph_spec import GraphComponent, GraphSpec, Scope
from posterity.models.model import VALUES_PER_BLOCK, Values
from posterity.models.priors import Flat
from posterity.models.sampling import SamplingSpec
from posterity.models.walks.draws import PathSampler, PathSegment
from posterity.models.walks.regression import FilterUpdate, WalkRegression
from posterity.models.walks.state_space import StateSpace

# Quadrature nodes, in sds: uniform for the Normal prior, and sinh-spaced for a likelihood that may
# be sharp with heavy tails.
_PRIOR_NODES = np.linspace(-7, 7, 36)[:, None]
_LIKELIHOOD_NODES = np.sinh(np.linspace(-4, 4, 36))[:, None]
_MAX_PRIOR_WIDTH = 100


class LatentWalks(WalkRegression):
    """The walks are sampled with the parameters, and their draws are stored in the fit.

    `walks` holds each walk's deviation from its initial value at each time step. `last_state` holds
    the deviations at the last step, followed by the slopes.
    """

    @cached_property
    def notes(self) -> tuple[str, ...]:
        if flat := [label for label in self.walk_sd_labels if isinstance(self.priors[label], Flat)]:
            raise PosterityError(
                f"With the {self.family.name} family, a flat prior on {format_list(flat)} "
                "may leave no posterior. Give it a proper one, such as HalfNormal(1), or leave "
                "the default."
            )
        return super().notes

    def explain_no_closed_form(self) -> str:
        return f"the {self.family.name} family has no conjugate prior"

    def build_sampling_spec(self) -> SamplingSpec:
        raise PosterityError(
            f"This needs the walks to be integrated out, which the {self.family.name} family does "
            "not allow. To compare such models, use po.compare or po.evidence."
        )

    def _build_reference_spec(self) -> GraphSpec:
        data = {"X": self.columns, "loadings": self.design.matrix[:, self.walk_columns]}
        options = (self.time_index.step_count, tuple(map(bool, self.slope_indices)))
        walks = GraphComponent(_add_walks, data | {"step": self.steps}, options)
        *priors, observed = self._build_spec_with_priors(
            self.family.build_observed_component(self.outcomes)
        )[0].components
        return GraphSpec([*priors, walks, observed])

    def _iterate_deviations(
        self, values: Values, steps: np.ndarray, seed: int
    ) -> Iterator[PathSegment]:
        past, last = steps[steps < self.time_index.step_count], self.time_index.step_count - 1
        if not np.isin(past, self.time_index.path_steps).all():
            raise PosterityError(
                "The times are so sparse that the walks were drawn at the table's times alone. "
                "To predict between them, fit those times as rows without a response."
            )
        draw_count = values["walks"].shape[-1]
        for chunk_steps in np.array_split(past, len(past) * draw_count // VALUES_PER_BLOCK + 1):
            if len(chunk_steps):
                yield (
                    chunk_steps,
                    values["walks"][np.searchsorted(self.time_index.path_steps, chunk_steps)],
                )
        if len(future := steps[steps > last]):
            empty_arrays = (
                np.zeros((0, 1)),
                np.zeros((0, len(self.walks))),
                np.zeros(0),
                np.zeros(0),
            )
            space = StateSpace(*empty_arrays, self.slope_indices, np.zeros(0))
            sds = np.vstack([np.ones(draw_count), values["sigma_rw"]])
            forecast_sampler = PathSampler(
                space, sds, np.zeros((0, draw_count)), seed, values["last_state"]
            )
            yield from self._select_from_full_path(forecast_sampler, future, origin=last)

    def compute_log_densities(self, predictor: np.ndarray, values: Values) -> np.ndarray:
        """Return the log likelihood of each fitted row, for `predictor` of shape (rows, draws)."""
        trials = self.design.fitted.get_trials_column()
        return self.family.log_density(self.response[:, None], predictor, values, trials)

    @cached_property
    def likelihood_modes(self) -> np.ndarray:
        """The approximate mode of each row's likelihood, as a predictor including the offset."""
        return self.working + self.design.fitted.offset

    def compute_filter_update(
        self, row: int, mean: np.ndarray, variance: np.ndarray, values: Values
    ) -> FilterUpdate:
        """Moment-match the update by quadrature on the union of prior and likelihood nodes."""
        family, response, trials = self.family, self.response[row], self.design.fitted.trials
        trials = None if trials is None else trials[row]
        likelihood_sd = (
            family.compute_information(self.likelihood_modes[row], values, trials or None) ** -0.5
        )
        # Under a flat prior, any sufficiently wide Normal gives the same first update.
        is_diffuse = variance > (_MAX_PRIOR_WIDTH * likelihood_sd) ** 2 * 1e8
        mean = np.where(is_diffuse, self.likelihood_modes[row], mean)
        sd = np.sqrt(np.where(is_diffuse, (_MAX_PRIOR_WIDTH * likelihood_sd) ** 2, variance))
        sd = np.maximum(sd, 1e-4 * likelihood_sd)
        likelihood_nodes = (
            self.likelihood_modes[row] + likelihood_sd * _LIKELIHOOD_NODES - mean
        ) / sd
        standardized = np.sort(np.vstack([_PRIOR_NODES + 0 * mean, likelihood_nodes]), axis=0)
        node_widths = np.gradient(standardized, axis=0)
        with np.errstate(all="ignore"):
            log_prior = np.log(node_widths) - standardized**2 / 2
            log_prior -= np.log(np.exp(log_prior).sum(axis=0))
            nodes = mean + sd * standardized
            log_joint = log_prior + family.log_density(response, nodes, values, trials)
        log_joint = np.nan_to_num(log_joint, nan=-np.inf, neginf=-np.inf)
        max_log_joint = log_joint.max(axis=0)
        masses = np.exp(log_joint - max_log_joint)
        total = masses.sum(axis=0)
        # Use the prior's moments on the same nodes, so that quadrature error cancels.
        prior = np.exp(log_prior)
        prior_moments, posterior_moments = (
            _compute_moments(prior, standardized),
            _compute_moments(masses / total, standardized),
        )
        gain = np.maximum(prior_moments[1] / np.maximum(posterior_moments[1], 1e-300) - 1, 1e-6)
        value = mean + sd * (posterior_moments[0] - prior_moments[0]) * (1 + 1 / gain)

        log_density = max_log_joint + np.log(total)

        def compute_cdf() -> tuple[np.ndarray, np.ndarray]:
            # The CDF is expensive, so skip nodes of negligible weight.
            active = np.nonzero(prior > 1e-7)
            parameters = {name: values[name][active[1]] for name in family.parameters}
            with np.errstate(all="ignore"):
                probabilities = family.cdf(response, nodes[active], parameters, trials)
            weights = np.bincount(active[1], prior[active])
            upper = np.bincount(active[1], prior[active] * np.nan_to_num(probabilities)) / weights
            return upper - family.is_discrete * np.exp(log_density), upper

        return FilterUpdate(
            log_density,
            compute_cdf,
            value,
            sd**2 / gain,
            float(np.median(np.abs(posterior_moments[0]))),
        )


def _compute_moments(masses: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = (masses * nodes).sum(axis=0)
    return mean, (masses * (nodes - mean) ** 2).sum(axis=0)


def _add_walks(scope: Scope, step_count: int, has_slope: tuple[bool, ...]) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    def accumulate(increments: pt.TensorVariable) -> pt.TensorVariable:
        return pt.concatenate([pt.zeros(1), increments.cumsum()])

    increments = scope["sigma_rw"][:, None] * pm.Normal(
        "moves", shape=(len(has_slope), step_count - 1)
    )
    walks = [accumulate(increments[index]) for index in range(len(has_slope))]
    walks = [
        accumulate(w[:-1]) if is_second_order else w
        for w, is_second_order in zip(walks, has_slope, strict=True)
    ]
    deviations = (scope["loadings"] * pt.stack(walks, axis=1)[scope["step"]]).sum(axis=1)
    coefficients = pt.concatenate([scope[name] for name in ("beta", "trend") if name in scope])
    scope["predictor"] = scope["X"] @ coefficients + deviations
