"""The `Model` base class: its public interface, and the one that samplers use."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity.exceptions import PosterityError
from posterity.formula.design import Design, DesignRows
from posterity.models.description import describe_model, describe_rows
from posterity.models.families import Family, Outcomes
from posterity.models.families.continuous import build_gaussian_likelihood
from posterity.models.graph_spec import GraphComponent, GraphSpec
from posterity.models.parameters import ParameterBlock
from posterity.models.sampling import InitialApproximation, SamplingSpec
from posterity.numerics.least_squares import factorize_regression
from posterity.numerics.tiles import TileFunction, compute_tile_row_count, map_tiles

if TYPE_CHECKING:
    from posterity.models.conjugate.posterior import LinearPosterior

type Values = Mapping[str, np.ndarray]
"""Draws of each block and each latent array, by name, with draws on the last axis."""
type PredictorBlock = tuple[np.ndarray, np.ndarray]
"""Indices into the complete rows, and their predictor, of shape (rows, draws)."""
VALUES_PER_BLOCK = 2**20


def build_outcomes(design: Design, response: np.ndarray) -> Outcomes:
    return Outcomes(response, design.fitted.offset, design.fitted.trials, design.weights)


def compute_r_factor(matrix: np.ndarray, family: Family, outcomes: Outcomes) -> np.ndarray:
    """Return R of the weighted QR factorisation of [matrix, working response - offset]."""
    working_response = (
        family.compute_working_response(outcomes.response, outcomes.trials) - outcomes.offset
    )
    return factorize_regression(
        matrix, working_response, outcomes.weights, allow_cholesky=not family.is_gaussian
    )


@dataclass(frozen=True, eq=False, repr=False)
class Model(Displayable, ABC):
    """A formula, its data and its priors. Print it to see them; make one with `po.model`."""

    design: Design
    family: Family
    response: np.ndarray
    event: str | None
    """For a two-class response, the class whose probability is modelled."""
    r_factor: np.ndarray
    """R of the QR factorisation of [matrix, `working`], with rows counted by weight."""
    blocks: tuple[ParameterBlock, ...]
    priors: Any
    """The priors in force, in a form that `po.model` takes."""
    defaulted: frozenset[str]
    options: Mapping[str, Any]
    """The other arguments of `po.model`."""
    earlier: tuple[np.ndarray, float] | None = field(default=None, kw_only=True)
    """The R factor and count of Gaussian rows that are in the likelihood but no longer stored."""
    integrates_coefficients: bool = field(default=True, kw_only=True)
    """Whether `build_sampling_spec` may marginalise coefficients with Normal or flat priors."""

    @property
    def formula(self) -> str:
        return self.design.formula.text

    @property
    def fixed(self) -> dict[str, float]:
        """Parameters that were given a number in place of a prior."""
        return {}

    @property
    def weights(self) -> np.ndarray | None:
        """How often each fitted row occurred; None if the model has no weights."""
        return self.design.weights

    @property
    def summarised(self) -> int:
        """How many observations are kept only as a summary."""
        return int(self.earlier[1]) if self.earlier else 0

    @cached_property
    def count(self) -> int:
        """The number of observations: the sum of the frequency weights, plus `summarised`."""
        return int(self.outcomes.frequencies.sum()) + self.summarised

    @cached_property
    def outcomes(self) -> Outcomes:
        return build_outcomes(self.design, self.response)

    @property
    def working(self) -> np.ndarray:
        """The response on the predictor's scale (exactly, if it is Gaussian), less the offset."""
        return (
            self.family.compute_working_response(self.response, self.outcomes.trials)
            - self.outcomes.offset
        )

    @property
    def encoder_state(self) -> dict[str, Any]:
        """The fitted encoder state and `earlier`, in the form that `restore_model` takes."""
        return self.design.encoder_state | {"earlier": self.earlier}

    def require_rows(self, purpose: str) -> None:
        if self.summarised:
            raise PosterityError(
                f"{purpose} needs the fitted rows, and po.update kept only a summary of them. "
                "Fit the whole table with po.fit."
            )

    def refit(self, table: Any, priors: Any = None, *, keep_defaults: bool = True) -> Model:
        """Return the same model on other rows, with its encodings and written priors unchanged.

        A dict of `priors` replaces those that it names, and a joint prior replaces them all.
        With `keep_defaults=False`, default priors are computed from `table`.
        """
        from posterity.models.builder import rebuild_model

        self.require_rows("Fitting the model again")
        return rebuild_model(self, table, priors, keep_defaults)

    def with_response(self, response: np.ndarray) -> Self:
        """Return a copy with a simulated `response`, without validation or changes to the table."""
        design = replace(
            self.design,
            response=pd.Series(response, self.design.fitted.index, name=self.design.response.name),
        )
        r_factor = compute_r_factor(design.matrix, self.family, build_outcomes(design, response))
        return replace(self, design=design, response=response, r_factor=r_factor)

    def _build_observed_component(self) -> GraphComponent:
        return self.family.build_observed_component(self.outcomes, self.design.matrix)

    def _build_summed_component(self) -> GraphComponent:
        if self.family.is_gaussian:
            return build_gaussian_likelihood(self.r_factor, self.count)
        return self.family.build_summed_component(self.outcomes, self.design.matrix)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The parameters that are estimated: the rows of a summary."""
        fixed = self.fixed
        return tuple(label for block in self.blocks for label in block.labels if label not in fixed)

    @cached_property
    def headline(self) -> tuple[str, ...]:
        """The labels less the groups' effects, of which there may be thousands."""
        effects = {label for block in self.blocks if block.is_effect for label in block.labels}
        return tuple(label for label in self.labels if label not in effects)

    @property
    def is_high_dimensional(self) -> bool:
        """Whether the sampled dimension is so high that only NUTS is efficient."""
        return False

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """Caveats about the estimates. Raises `PosterityError` if the posterior is improper."""

    def to_pymc(self) -> Any:
        """Return a `pm.Model` with nothing marginalised, on the original parameter scales."""
        self.require_rows("A PyMC model")
        coordinates = {
            block.dimension: block.coordinates for block in self.blocks if block.dimension
        }
        return self._build_reference_spec().build_pymc_model(coordinates)

    def exact(self) -> LinearPosterior:
        """Return the closed-form posterior, or an error that says why there is none."""
        if reason := self.explain_no_closed_form():
            raise PosterityError(
                f"This model has no closed-form posterior: {reason}. Sample it with po.fit(model)."
            )
        return self._exact_posterior

    @abstractmethod
    def explain_no_closed_form(self) -> str | None: ...

    @property
    @abstractmethod
    def _exact_posterior(self) -> LinearPosterior: ...

    @abstractmethod
    def _build_reference_spec(self) -> GraphSpec: ...

    @abstractmethod
    def build_sampling_spec(self) -> SamplingSpec: ...

    @abstractmethod
    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        """Return Gaussian approximations for `count` mode searches, most probable first."""

    def sample_marginalized_parameters(
        self, sampled: dict[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        """Add conditional draws of the marginalised labels to `sampled`, in place."""
        return

    def by_block(self, draws: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return each block's values, fixed ones included, with draws on the last axis."""
        all_draws = pd.concat([draws, pd.DataFrame(self.fixed, draws.index)], axis=1)
        all_draws = all_draws.loc[:, ~all_draws.columns.duplicated(keep="last")]
        values = {block.name: all_draws[list(block.labels)].to_numpy().T for block in self.blocks}
        return {
            block.name: values[block.name] if block.dimension else values[block.name][0]
            for block in self.blocks
        }

    def predictors(self, values: Values, rows: DesignRows, seed: int) -> Iterator[PredictorBlock]:
        """Yield the linear predictor of the complete rows, in blocks of rows and in any order."""
        beta = values["beta"]
        # With fewer rows than coefficients, reading `beta` would dominate each product.
        chunk_row_count, has_offset = (
            max(compute_tile_row_count(beta.shape[1]), len(beta)),
            rows.offset.any(),
        )
        for start in range(0, len(rows.matrix), chunk_row_count):
            indices = np.arange(start, min(start + chunk_row_count, len(rows.matrix)))
            predictor = rows.matrix[indices] @ beta
            yield indices, predictor + rows.offset[indices, None] if has_offset else predictor

    def marginal_predictors(
        self, values: Values, rows: DesignRows, seed: int
    ) -> Iterator[PredictorBlock]:
        """As `predictors`, with correct marginal draws for each row but not joint draws."""
        return self.predictors(values, rows, seed)

    def pointwise[R](
        self, values: Values, seed: int, work: TileFunction[R]
    ) -> Iterator[tuple[Any, R]]:
        """Yield (row indices, `work(row indices, log likelihood)`) for each tile of fitted rows.

        The log likelihood has shape (rows, draws), and ignores frequency weights.
        """
        self.require_rows("The likelihood of each row")
        rows = self.design.fitted

        def evaluate_tile(indices: np.ndarray, predictor: np.ndarray) -> R:
            response, trials = self.response[indices, None], rows.get_trials_column(indices)
            return work(indices, self.family.log_density(response, predictor, values, trials))

        return map_tiles(evaluate_tile, self.predictors(values, rows, seed), len(self.response))

    def checks(self, values: Values) -> tuple[Any, ...]:
        """Return `Check`s of the model's approximations against the draws, for the verdict."""
        return ()

    def describe_prior_conflicts(self, values: Values) -> tuple[str, ...]:
        """Return a sentence for each default prior that conflicts with the posterior `values`."""
        return ()

    @abstractmethod
    def prior_lines(self) -> list[tuple[str, str]]:
        """Return (label, formatted prior) for each prior in force."""

    def format_equations(self) -> list[str]:
        trials = self.design.formula.aliases.show(self.design.formula.trials or "")
        *lines, left_side = self.family.format_equation(
            self.design.response_name, self.event, trials
        )
        terms = [self._format_term(label) for label in self.design.encoder.labels]
        terms += map(self.design.formula.aliases.show, self.design.formula.offsets)
        return [*lines, f"{left_side} = {' + '.join(terms)}"]

    def _format_term(self, label: str, subscript: str = "") -> str:
        return (
            f"Intercept{subscript}" if label == "Intercept" else f"b[{label}]{subscript} * {label}"
        )

    def facts(self) -> dict[str, str]:
        """Return the formula, family and row counts as short phrases, by heading."""
        design = self.design
        facts = {
            "Formula": self.formula,
            "Family": f"{self.family.name}, {self.family.link} link",
            "Rows": describe_rows(self),
        }
        if self.event is not None:
            facts["Event"] = f"{design.response_name} = {self.event}"
        if design.time_index:
            facts["Time"] = str(design.time_index)
        return facts

    def __repr__(self) -> str:
        return describe_model(self)
