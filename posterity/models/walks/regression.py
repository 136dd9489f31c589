"""Base class for regression with random-walk coefficients, for any family."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.exceptions import PosterityError, format_count
from posterity.formula.design import DesignRows
from posterity.formula.time.index import TimeIndex
from posterity.models.model import PredictorBlock, Values
from posterity.models.priors import Flat, get_centers_and_widths, is_gaussian
from posterity.models.regression import Regression
from posterity.models.walks.draws import PathSampler, PathSegment
from posterity.models.walks.state_space import StateSpace
from posterity.numerics.least_squares import factorize_regression
from posterity.numerics.tiles import compute_tile_row_count


@dataclass(frozen=True, eq=False)
class FilterUpdate:
    """The update of a Normal prior on one row's predictor by its response, for each draw."""

    log_density: np.ndarray
    cdf: Callable[[], tuple[np.ndarray, np.ndarray]]
    """Returns the predictive P(Y < y) and P(Y <= y)."""
    value: np.ndarray | float
    noise_variance: np.ndarray
    """With `value`, the Gaussian pseudo-observation that gives the same update."""
    tail_distance: float = 0.0
    """For an approximate filter, the median shift of the predictor's mean, in prior sds."""


class WalkRegression(Regression):
    """link(mean[t]) = X[t] b[t], where a walk's b[t + 1] = b[t] + Normal(0, sigma_rw).

    A walk's coefficient label denotes its value at the earliest row.
    """

    @property
    def time_index(self) -> TimeIndex:
        assert self.design.time_index is not None
        return self.design.time_index

    @property
    def walk_columns(self) -> np.ndarray:
        return np.flatnonzero(self.design.encoder.walk_orders)

    @property
    def walks(self) -> list[str]:
        return [self.design.encoder.labels[column] for column in self.walk_columns]

    @property
    def slope_indices(self) -> np.ndarray:
        """The state index of each walk's slope; 0 for a first-order walk."""
        has_slope = np.array(self.design.encoder.walk_orders)[self.walk_columns] == 2
        return np.where(has_slope, len(has_slope) + np.cumsum(has_slope) - 1, 0)

    @property
    def steps(self) -> np.ndarray:
        """The step of each fitted row."""
        return self.time_index.steps[self.design.used]

    @property
    def coefficients(self) -> tuple[str, ...]:
        return tuple(label for block in self.blocks if not block.is_scale for label in block.labels)

    @cached_property
    def columns(self) -> np.ndarray:
        """The design matrix, then term * time for the initial slope of each second-order walk."""
        matrix = self.design.matrix
        trends = matrix[:, self.walk_columns[self.slope_indices > 0]] * self.steps[:, None]
        return np.hstack([matrix, trends]) if trends.shape[1] else matrix

    @cached_property
    def column_r_factor(self) -> np.ndarray:
        if not self.slope_indices.any():
            return self.r_factor
        return factorize_regression(self.columns, self.working)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        for walk, column in zip(self.walks, self.walk_columns, strict=True):
            time_count = len(np.unique(self.steps[self.design.matrix[:, column] != 0]))
            if (
                isinstance(self.priors[f"sigma_rw[{walk}]"], Flat)
                and time_count < 4 + self.slope_indices.any()
            ):
                raise PosterityError(
                    f"The walk of {walk} is seen at {format_count(time_count, 'time')}, too few "
                    "for a flat prior on its sd. Give it a proper one, or leave it to the default."
                )
        notes = (*super().notes, *filter(None, [self.time_index.step_warning]))
        if self.time_index.column is None and (
            blank_row_count := self.design.table.attrs.get("blank_rows")
        ):
            notes += (
                f"The file's {format_count(blank_row_count, 'blank row')} did not count as steps. "
                "If they stand for missing times, give the rows a time column.",
            )
        return notes

    @property
    def gaussian_coefficients(self) -> list[str]:
        """Labels of coefficients with a Normal or flat prior, which the filter can marginalise."""
        return [label for label in self.coefficients if is_gaussian(self.priors[label])]

    @property
    def walk_sd_labels(self) -> list[str]:
        return [f"sigma_rw[{walk}]" for walk in self.walks]

    def build_state_space(self, integrated: Sequence[str] = ()) -> StateSpace:
        """Return the rows in time order, with offset and prior means subtracted from y."""
        order = np.argsort(self.steps, kind="stable")
        marginalized, explicit = (columns[order] for columns in self._split_columns(integrated))
        means, sds = get_centers_and_widths(self.priors[label] for label in integrated)
        residuals = (self.response - self.design.fitted.offset)[order] - marginalized @ means
        return StateSpace(
            rows=np.column_stack([marginalized, explicit, residuals]).copy(order="C"),
            loadings=np.take(self.columns[order], self.walk_columns, axis=1),
            gaps=np.diff(self.steps[order], prepend=0).astype(float),
            fixed_variance_fraction=np.zeros(len(order)),
            slope_indices=self.slope_indices,
            precisions=sds**-2.0,
        )

    def estimate_max_sds(self) -> np.ndarray:
        """Estimate sigma and each walk's sd as if it alone explained the residual variance."""
        priors = [self.priors.get("sigma", 1.0), *map(self.priors.__getitem__, self.walk_sd_labels)]
        centres, widths = get_centers_and_widths(priors)
        prior_scales = np.where(np.isfinite(widths), centres + widths, 1.0)
        row_count = len(self.response)
        if row_count < 3:
            return prior_scales
        residual_sd = (
            abs(self.r_factor[-1, -1]) / np.sqrt(row_count) or self.working.std() or prior_scales[0]
        )
        gap = max(self.steps.max() / row_count, 1e-3)
        loading_scales = np.sqrt((self.design.matrix[:, self.walk_columns] ** 2).mean(axis=0) * gap)
        sds = np.where(
            loading_scales > 0, residual_sd / np.maximum(loading_scales, 1e-300), prior_scales[1:]
        )
        return np.append(residual_sd, sds)

    def stack_coefficients(self, values: Values) -> np.ndarray:
        """Return the draws of `beta` and `trend`, shape (coefficients, draws)."""
        return np.vstack([values[name] for name in ("beta", "trend") if name in values])

    @abstractmethod
    def compute_filter_update(
        self, row: int, mean: np.ndarray, variance: np.ndarray, values: Values
    ) -> FilterUpdate:
        """Update by the fitted `row`, given its predictor's `mean` and `variance` (draws,)."""

    def iterate_paths(self, values: Values, steps: np.ndarray, seed: int) -> Iterator[PathSegment]:
        """Yield joint draws of the time-varying coefficients at distinct `steps`, by segment.

        The order of the segments is unspecified.
        """
        initial_values = values["beta"][self.walk_columns]
        for segment_steps, deviations in self._iterate_deviations(values, steps, seed):
            deviations += initial_values
            if "trend" in values:
                deviations[:, self.slope_indices > 0] += (
                    segment_steps[:, None, None] * values["trend"]
                )
            yield segment_steps, deviations

    @abstractmethod
    def _iterate_deviations(
        self, values: Values, steps: np.ndarray, seed: int
    ) -> Iterator[PathSegment]:
        """Yield the segments of `iterate_paths` without the initial values and slopes."""

    def _select_from_full_path(
        self, sampler: PathSampler, steps: np.ndarray, origin: int = 0
    ) -> Iterator[PathSegment]:
        """Yield draws at `steps`, selected from the full path so that all calls agree."""
        future = np.arange(
            self.time_index.step_count, min(steps.max(initial=0), self.time_index.step_count + 5000)
        )
        all_steps = np.union1d(np.append(self.time_index.path_steps, future), steps)
        for segment_steps, deviations in sampler.iterate_segments(
            all_steps[all_steps >= origin] - origin
        ):
            is_requested = np.isin(segment_steps + origin, steps)
            if is_requested.any():
                yield (
                    segment_steps[is_requested] + origin,
                    deviations if is_requested.all() else deviations[is_requested],
                )
            if len(segment_steps) and segment_steps[0] + origin <= steps.min():
                return

    def predictors(self, values: Values, rows: DesignRows, seed: int) -> Iterator[PredictorBlock]:
        assert rows.steps is not None
        if (rows.steps < 0).any():
            start_time = self.time_index.frequency.to_times(np.zeros(1, int)).astype(str)[0]
            raise PosterityError(
                f"The walks begin at {start_time}, so earlier times cannot be predicted. "
                "Fit them as rows without a response."
            )
        constant_coefficients = values["beta"].copy()
        constant_coefficients[self.walk_columns] = 0
        tile_row_count = compute_tile_row_count(constant_coefficients.shape[1])
        for steps, paths in (
            self.iterate_paths(values, np.unique(rows.steps), seed) if len(rows.steps) else ()
        ):
            segment_rows = np.flatnonzero(np.isin(rows.steps, steps))
            for row_indices in np.array_split(
                segment_rows, len(segment_rows) // tile_row_count + 1
            ):
                predictor = (
                    rows.matrix[row_indices] @ constant_coefficients
                    + rows.offset[row_indices, None]
                )
                step_indices = np.searchsorted(steps, rows.steps[row_indices])
                for walk, column in enumerate(self.walk_columns):
                    predictor += rows.matrix[row_indices, column, None] * paths[step_indices, walk]
                yield row_indices, predictor

    def _format_term(self, label: str, at: str = "") -> str:
        return super()._format_term(label, "(t)" if label in self.walks else "")

    def format_equations(self) -> list[str]:
        lines = super().format_equations()
        for label, slope in zip(self.walks, self.slope_indices, strict=True):
            state = label if label == "Intercept" else f"b[{label}]"
            if slope:
                lines.append(f"{state}(t + 1) = {state}(t) + trend[{label}](t)")
                state = f"trend[{label}]"
            lines.append(f"{state}(t + 1) = {state}(t) + Normal(0, sigma_rw[{label}])")
        return [*lines, "A walk's prior and its row of the summary are for its earliest step."]
