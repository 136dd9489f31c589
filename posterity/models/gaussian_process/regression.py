"""Gaussian regression with a Gaussian-process term."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from posterity.exceptions import PosterityError
from posterity.formula.design import DesignRows
from posterity.formula.gp_term import KERNELS, GPTerm
from posterity.models.gaussian_process.basis import BasisField
from posterity.models.gaussian_process.basis_selection import FieldSelector, check_limits
from posterity.models.gaussian_process.conditional import ConditionalField
from posterity.models.gaussian_process.exact import ExactField
from posterity.models.gaussian_process.field import Field
from posterity.models.gaussian_process.hyperparameter_grid import PilotModel
from posterity.models.gaussian_process.kernels import Kernel
from posterity.models.gaussian_process.likelihood import SCALE_LABELS, MarginalLikelihood
from posterity.models.gaussian_process.units import require_common_units
from posterity.models.graph_spec import GraphSpec
from posterity.models.model import PredictorBlock, Values
from posterity.models.priors import Flat, get_centers_and_widths, is_gaussian
from posterity.models.regression import Regression
from posterity.models.sampling import InitialApproximation, SamplingSpec
from posterity.numerics.tiles import TileFunction, map_tiles

# Each pass repeats the eigendecompositions, so passes are large.
_VALUES_PER_PASS = 2**24
_MAX_INITIAL_APPROXIMATIONS = 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GPRegression(Regression):
    """y = X beta + f(site) + Normal(0, sigma), with f's covariance sigma_gp^2 k(d / lengthscale).

    The field is marginalised, and so is every coefficient with a Normal or flat prior, which
    leaves three scales to sample.
    """

    stored_basis: Mapping[str, Any] | None = None
    """The `basis` of a saved fit, which overrides basis selection."""

    @property
    def term(self) -> GPTerm:
        term: Any = self.design.formula.specials[0].term
        return term

    @cached_property
    def field(self) -> Field:
        if self.stored_basis is None:
            return self._selector.choose_field()
        field_class = BasisField if self.stored_basis else ExactField
        return field_class(Kernel(KERNELS[self.term.kernel]), self._sites, **self.stored_basis)

    @property
    def basis(self) -> dict[str, Any]:
        """The `margin` and `size` of the approximation; empty if the field is exact."""
        if not isinstance(self.field, BasisField):
            return {}
        return {"margin": float(self.field.margin), "size": int(self.field.size)}

    def with_response(self, response: np.ndarray) -> Self:
        return replace(super().with_response(response), stored_basis=None)

    @property
    def _sites(self) -> np.ndarray:
        return self.design.fitted.specials[0]

    @property
    def _coordinate_names(self) -> list[str]:
        return list(map(self.design.formula.aliases.show, self.term.coordinates))

    @cached_property
    def _selector(self) -> FieldSelector:
        return FieldSelector(self.term, self.pilot_model)

    def require_common_units(self) -> None:
        """Raise if the coordinates' units seem to differ and the lengthscale prior is a default."""
        if "lengthscale" in self.defaulted:
            require_common_units(self.pilot_model, self._coordinate_names)

    @cached_property
    def pilot_model(self) -> PilotModel:
        priors = self.normal_priors
        beta = priors.insert_fixed(
            priors.solve_posterior(self.r_factor / (self.working.std() or 1)).mean
        )
        kernel, matrix = Kernel(KERNELS[self.term.kernel]), self.design.matrix
        columns = matrix[:, [label not in self.fixed for label in self.coefficients]]
        return PilotModel(kernel, self._sites, self.working - matrix @ beta, self.priors, columns)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        if isinstance(self.priors["lengthscale"], Flat):
            raise PosterityError(
                "The data cannot rule out an endless lengthscale, so a flat prior leaves no "
                "posterior. Give it a proper one, such as InverseGamma, or leave it to the default."
            )
        for name in SCALE_LABELS[1:]:
            if self.priors[name] == 0:
                raise PosterityError(f"{name} cannot be fixed at 0. Remove the gp term instead.")
        check_limits(self.term, Kernel(KERNELS[self.term.kernel]), self._sites)
        return super().notes

    def explain_no_closed_form(self) -> str:
        return "it has a gp term"

    def build_marginal_likelihood(self, integrated: Sequence[str] = ()) -> MarginalLikelihood:
        columns = np.column_stack([*self._split_columns(integrated), self.working])
        return MarginalLikelihood.from_field(
            self.field, columns, *get_centers_and_widths(self.priors[n] for n in integrated)
        )

    @cached_property
    def _marginalized_labels(self) -> list[str]:
        gaussian = [label for label in self.coefficients if is_gaussian(self.priors[label])]
        # At least one parameter must remain for the sampler.
        return gaussian if self.integrates_coefficients and len(gaussian) < len(self.labels) else []

    @cached_property
    def _marginal_likelihood(self) -> MarginalLikelihood:
        return self.build_marginal_likelihood(self._marginalized_labels)

    def _build_reference_spec(self) -> GraphSpec:
        data = {"X": self.design.matrix, "response": self.working}
        return self._build_spec_with_priors(self.field.build_observed_component(data))[0]

    def build_sampling_spec(self) -> SamplingSpec:
        graph_spec, supports = self._build_spec_with_priors(
            self._marginal_likelihood.build_component(), self._marginalized_labels
        )
        is_unimodal = all(
            n not in SCALE_LABELS and p.is_log_concave
            for n, p in self._get_free_priors(supports).items()
        )
        evaluation_cost_ns = 200.0 * len(self._marginal_likelihood.rows)
        return SamplingSpec(
            graph_spec, supports, is_unimodal, frozenset(SCALE_LABELS[:2]), evaluation_cost_ns
        )

    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        """Return approximations at the full-data modes, the pilot's modes and two random points."""
        perturbed_points = rng.permutation(self.pilot_model.grid.sample_points(1000).T)[
            :2
        ] * np.exp(rng.normal(0, 0.7, (2, 3)))
        modes = np.vstack([*self._selector.initial_scales, self.pilot_model.grid.find_modes()])
        points = np.vstack([modes[: _MAX_INITIAL_APPROXIMATIONS - 2], perturbed_points])
        return [self._build_initial_approximation(point) for point in points[:count]]

    def _build_initial_approximation(self, point: np.ndarray) -> InitialApproximation:
        scales = dict(zip(SCALE_LABELS, point, strict=True)) | self.fixed
        free = list(self._get_free_priors(SCALE_LABELS))
        mean = np.array([scales[name] for name in free])
        cholesky_factor = np.diag(mean / 5)
        explicit = [
            name
            for name in self._get_free_priors(self.coefficients)
            if name not in self._marginalized_labels
        ]
        if explicit:
            factor = self.compute_whitened_factor(np.array([scales[name] for name in SCALE_LABELS]))
            solution = self.normal_priors.solve_posterior(factor)
            is_explicit = np.isin(list(self._get_free_priors(self.coefficients)), explicit)
            mean = np.append(mean, solution.mean[is_explicit])
            cholesky_factor = block_diag(
                cholesky_factor, np.linalg.qr(solution.covariance_factor[is_explicit].T, mode="r").T
            )
        return InitialApproximation([*free, *explicit], mean, cholesky_factor)

    @cached_property
    def explicit_likelihood(self) -> MarginalLikelihood:
        """The likelihood with no coefficient marginalised."""
        return (
            self.build_marginal_likelihood()
            if self._marginalized_labels
            else self._marginal_likelihood
        )

    def compute_whitened_factor(self, scales: np.ndarray) -> np.ndarray:
        """Return a square root of [X y]' Cov^-1 [X y] at `scales` (generalised least squares)."""
        point = np.append(scales, np.zeros(len(self.coefficients)))
        values, vectors = np.linalg.eigh(self.explicit_likelihood.evaluate(point[None])[1][0])
        return (vectors * np.sqrt(np.maximum(values, 0))).T @ self.explicit_likelihood.r_factor

    def sample_marginalized_parameters(
        self, sampled: dict[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        if self._marginalized_labels:
            parameters = sampled | self.fixed
            names = [
                *SCALE_LABELS,
                *(name for name in self.coefficients if name not in self._marginalized_labels),
            ]
            points = np.column_stack(np.broadcast_arrays(*(parameters[name] for name in names)))
            draws = self._marginal_likelihood.sample_marginalized(points, rng)
            sampled |= self._recover_integrated(
                self._marginalized_labels, draws, points[:, len(SCALE_LABELS) :].T
            )

    def checks(self, values: Values) -> tuple[Any, ...]:
        if not isinstance(self.field, BasisField):
            return ()
        return (
            self._selector.check_basis(self.field, np.array([values[n] for n in SCALE_LABELS])),
        )

    def predictors(self, values: Values, rows: DesignRows, seed: int) -> Iterator[PredictorBlock]:
        conditional = ConditionalField(self.field, self.explicit_likelihood, values)
        # A basis draws the same weights for any sites; an exact field needs all sites at once.
        in_passes = isinstance(self.field, BasisField)
        return self._add_field_to_predictors(
            values, rows, lambda sites: conditional.sample_field(sites, seed), in_passes
        )

    def marginal_predictors(
        self, values: Values, rows: DesignRows, seed: int
    ) -> Iterator[PredictorBlock]:
        conditional = ConditionalField(self.field, self.explicit_likelihood, values)
        # One variate shared by all rows makes a row's draws independent of which rows are passed.
        normals = np.random.default_rng([seed, 11]).standard_normal(len(values["sigma"]))

        def sample_field(sites: np.ndarray) -> np.ndarray:
            means, variances = conditional.compute_moments(sites)
            return means + np.sqrt(variances, out=variances) * normals

        return self._add_field_to_predictors(values, rows, sample_field, in_passes=True)

    def _add_field_to_predictors(
        self,
        values: Values,
        rows: DesignRows,
        sample_field: Callable[..., np.ndarray],
        in_passes: bool,
    ) -> Iterator[PredictorBlock]:
        sites, site_indices = np.unique(rows.specials[0], axis=0, return_inverse=True)
        pass_length = self._get_pass_length(values) if in_passes else max(len(sites), 1)
        for start in range(0, len(sites), pass_length):
            field = sample_field(sites[start : start + pass_length])
            for row_indices, predictor in super().predictors(values, rows, 0):
                if (
                    is_in_pass := site_indices[row_indices] // pass_length == start // pass_length
                ).any():
                    yield (
                        row_indices[is_in_pass],
                        predictor[is_in_pass]
                        + field[site_indices[row_indices[is_in_pass]] - start],
                    )

    def _get_pass_length(self, values: Values) -> int:
        return max(
            1, _VALUES_PER_PASS // max(len(values["sigma"]), len(self.explicit_likelihood.rows))
        )

    def pointwise[R](
        self, values: Values, seed: int, work: TileFunction[R]
    ) -> Iterator[tuple[Any, R]]:
        """Apply `work` to tiles of log p(y[i] | y[-i], parameters), with the field marginalised.

        Leave-one-out cross-validation needs these conditional densities (Bürkner, Gabry and Vehtari
        2021). They do not sum to the log likelihood.
        """
        return map_tiles(work, self._iterate_loo_log_densities(values), self.count)

    def _iterate_loo_log_densities(self, values: Values) -> Iterator[PredictorBlock]:
        conditional, pass_length = (
            ConditionalField(self.field, self.explicit_likelihood, values),
            self._get_pass_length(values) // 4,
        )
        for row_indices in np.array_split(
            np.arange(self.count), self.count // max(pass_length, 1) + 1
        ):
            residuals = (
                self.working[row_indices, None] - self.design.matrix[row_indices] @ values["beta"]
            )
            loo_residuals, variances = conditional.compute_loo_residuals(row_indices, residuals)
            yield row_indices, -(np.log(2 * np.pi * variances) + loo_residuals**2 / variances) / 2

    def format_equations(self) -> list[str]:
        *lines, last = super().format_equations()
        sites = ", ".join(self._coordinate_names)
        covariance = f"sigma_gp^2 * {self.term.kernel}(distance / lengthscale)"
        return [*lines, f"{last} + f({sites})", f"f ~ GP(0, {covariance})"]

    def facts(self) -> dict[str, str]:
        return super().facts() | {"GP": f"{self.term.kernel}, {self.field}"}
