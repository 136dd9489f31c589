"""One-step-ahead quantile residuals of a time series model, and diagnostic tests on them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from posterity._utils.display import Displayable
from posterity.formula.calendar_terms import get_calendar_periods
from posterity.formula.time.index import TimeIndex
from posterity.formula.time.periods import format_period
from posterity.inference.settings import validate_integer
from posterity.models.model import Values
from posterity.models.walks import WalkRegression
from posterity.models.walks.one_step import predict_one_step_ahead
from posterity.workflows.paths import require_walk_model
from posterity.workflows.result import Fit

MIN_RESIDUALS = 20
SIGNIFICANCE_LEVEL = 0.005
"""The false positive rate of each of the four checks."""
_DRAW_COUNT = 25
_MAX_VARIANCE_RATIO = 4.0
_MAX_UNNAMED_PERIOD = 24
# Beyond this many sds, a tail probability is lost to rounding.
_MAX_RESIDUAL = 8.0

type CheckResult = tuple[str, str, float, float, str]
"""A check, its test, the statistic, the p-value, and the message if it fails."""


@dataclass(frozen=True, eq=False, repr=False)
class Residuals(Displayable):
    """Under a correct model, the residuals are independent and standard Normal."""

    fit: Fit
    values: pd.DataFrame
    """`time` and `residual`, in time order, under the table's own index."""
    autocorrelation: pd.Series
    """By lag, in steps."""
    table: pd.DataFrame
    """A row per check: `test statistic p_value passed`."""
    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether every check passed; False if there are too few residuals to check."""
        return not self.problems

    @property
    def headline(self) -> str:
        if self.table.empty:
            return "The model's one-step-ahead residuals could not be checked."
        if self.problems:
            return "The one-step-ahead residuals show that the model misses something."
        return "The one-step-ahead residuals look like noise, as they should."

    def __repr__(self) -> str:
        table = [] if self.table.empty else ["", self.table.to_string(float_format="{:.3g}".format)]
        return "\n".join([self.headline, *(f"- {problem}" for problem in self.problems), *table])


def check_residuals(fit: Fit, *, lags: int | None = None) -> Residuals:
    """Test how each response differs from its prediction from the rows before it.

    A residual is Phi^-1(F(y)), where F is that predictive CDF, randomised for discrete responses
    (Dunn and Smyth 1996). The first rows, whose predictions are still diffuse, are omitted.

    Parameters
    ----------
    fit
        A fit of a model with random-walk terms.
    lags
        How many autocorrelations the Ljung-Box test sums; by default up to 10.
    """
    model = require_walk_model(fit, "check_residuals")
    row_indices, residuals = _compute_quantile_residuals(fit, model)
    steps = model.steps[row_indices]
    columns = {"time": model.time_index.frequency.to_times(steps), "residual": residuals}
    values = pd.DataFrame(columns).set_axis(model.design.fitted.index[row_indices])
    # Rows at the same time are combined into one residual with unit variance.
    grouped = pd.Series(residuals).groupby(steps)
    series = grouped.sum() / np.sqrt(grouped.size())
    results: list[CheckResult] = []
    lags = min(10, len(series) // 5) if lags is None else validate_integer("lags", lags, most=1000)
    correlations, pair_counts = _compute_autocorrelation(
        series, max(lags, min(30, len(series) // 3))
    )
    if len(series) >= MIN_RESIDUALS:
        results = [
            *_check_seasonality(series, model.time_index),
            *_check_autocorrelation(correlations[:lags], pair_counts[:lags], len(series)),
            _check_normality(residuals),
            _check_constant_variance(residuals),
        ]
    table = pd.DataFrame(results, columns=["check", "test", "statistic", "p_value", "problem"])
    table = table.set_index("check").assign(
        passed=lambda table: table["p_value"] >= SIGNIFICANCE_LEVEL
    )
    problems = tuple(table.pop("problem")[~table["passed"]])
    if table.empty:
        problems = (f"That takes {MIN_RESIDUALS} times, and there are {len(series)}.",)
    autocorrelation = pd.Series(correlations, pd.RangeIndex(1, len(pair_counts) + 1, name="lag"))
    return Residuals(fit, values, autocorrelation, table, problems)


def get_thinned_values(fit: Fit, count: int) -> Values:
    """Return about `count` evenly spaced draws of each parameter block."""
    draws = fit.draws()
    return fit.model.by_block(draws.iloc[:: max(1, len(draws) // count)])


def _compute_quantile_residuals(fit: Fit, model: WalkRegression) -> tuple[np.ndarray, np.ndarray]:
    """Return row indices and their randomised quantile residuals, each of shape (residuals,)."""
    row_indices, cdf_bounds = [], []
    for step in predict_one_step_ahead(model, get_thinned_values(fit, _DRAW_COUNT)):
        if step.diffuse_variance_ratio < _MAX_VARIANCE_RATIO:
            row_indices.append(step.row)
            cdf_bounds.append([bound.mean() for bound in step.outcome.cdf()])
    cdf_lower, cdf_upper = np.reshape(cdf_bounds, (-1, 2)).T
    pit_values = cdf_lower + (cdf_upper - cdf_lower) * fit.settings.create_rng("residuals").random(
        len(row_indices)
    )
    return np.array(row_indices, int), special.ndtri(pit_values.clip(0, 1)).clip(
        -_MAX_RESIDUAL, _MAX_RESIDUAL
    )


def _compute_autocorrelation(series: pd.Series, max_lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the autocorrelations and pair counts at lags 1 to `max_lag`, each (max_lag,).

    `series` is indexed by time step, so lags are in steps and gaps reduce the pair counts.
    """
    centred = series - series.mean()
    products = [centred * centred.set_axis(centred.index + lag) for lag in range(1, max_lag + 1)]
    sums = np.array([product.sum() for product in products])
    return sums / ((centred**2).sum() or 1), np.array([product.count() for product in products])


def _check_autocorrelation(
    correlations: np.ndarray, pair_counts: np.ndarray, step_count: int
) -> Iterator[CheckResult]:
    """Yield the Ljung-Box test, Q = n (n + 2) sum_k r_k^2 / n_k, over the lags with pairs.

    `correlations` (r_k) and `pair_counts` (n_k) have shape (lags,), and n is `step_count`.
    """
    if not (lag_indices := np.flatnonzero(pair_counts)).size:
        return
    terms = (
        step_count * (step_count + 2) * correlations[lag_indices] ** 2 / pair_counts[lag_indices]
    )
    worst_index = lag_indices[terms.argmax()]
    problem = (
        f"Errors {worst_index + 1} step{'s' * bool(worst_index)} apart are related (correlation "
        f"{correlations[worst_index]:.2f}). The model may lack a trend (rw2), a cycle or a lagged "
        "covariate, and its intervals ahead may be too narrow or too wide."
    )
    p_value = stats.chi2.sf(terms.sum(), len(lag_indices))
    yield "Autocorrelation", f"Ljung-Box, {len(lag_indices)} lags", terms.sum(), p_value, problem


def _check_seasonality(series: pd.Series, time_index: TimeIndex) -> Iterator[CheckResult]:
    """Yield a one-way ANOVA of residuals by season, Bonferroni-corrected over the periods."""
    names = get_calendar_periods(time_index.frequency)
    names = {p: f"{p}-step" for p in range(2, _MAX_UNNAMED_PERIOD + 1)} | names
    steps, values = series.index.to_numpy(), series.to_numpy()
    seasons = {period: np.unique(steps % period, return_inverse=True)[1] for period in names}
    tests = {
        period: _run_anova(values, season)
        for period, season in seasons.items()
        if season.any() and len(series) >= 2 * period
    }
    if not tests:
        return
    # A strong cycle underflows its own p-value and its multiples', but has the largest F.
    period = min(tests, key=lambda candidate: (tests[candidate][1], -tests[candidate][0]))
    length = format_period(period, time_index.frequency, time_index.step_count)
    term = f"season({length})" if period <= _MAX_UNNAMED_PERIOD else f"fourier({length}, 3)"
    problem = (
        f"The model misses a {names[period]} cycle. Add {term} to the formula, or put it inside "
        "a walk if the cycle changes."
    )
    statistic, p_value = tests[period]
    yield "Cycle", f"F, period {period}", statistic, min(1.0, p_value * len(tests)), problem


def _run_anova(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return the one-way F statistic and p-value for `values` and `groups`, each (steps,).

    SciPy's general test takes 4 ms, and this runs for two dozen periods.
    """
    means = (np.bincount(groups, values) / np.bincount(groups))[groups]
    between_df, within_df = groups.max(), len(values) - groups.max() - 1
    with np.errstate(all="ignore"):
        statistic = means.var() / between_df / ((values - means).var() / within_df)
    return statistic, special.fdtrc(between_df, within_df, statistic)


def _check_normality(residuals: np.ndarray) -> CheckResult:
    """Return the Jarque-Bera test, with a simulated p-value below 2,000 residuals."""
    statistic = stats.jarque_bera(residuals).statistic
    problem = (
        f"The errors do not have the family's shape (skewness {stats.skew(residuals):.1f}, "
        f"kurtosis {stats.kurtosis(residuals) + 3:.1f}, where 0 and 3 are right). For outliers "
        "try family='student_t', and for counts family='negative_binomial'."
    )
    p_value = stats.chi2.sf(statistic, 2)
    if len(residuals) < 2000:
        # The chi-squared limit inflates the false positive rate severalfold on short series.
        null_samples = np.random.default_rng(0).standard_normal((2000, len(residuals)))
        p_value = (
            1 + (stats.jarque_bera(null_samples, axis=1).statistic >= statistic).sum()
        ) / 2001
    return "Normality", "Jarque-Bera", statistic, p_value, problem


def _check_constant_variance(residuals: np.ndarray) -> CheckResult:
    """Return a two-sided F test of the last third's sum of squares over the first third's."""
    third_length = round(len(residuals) / 3)
    ratio = (residuals[-third_length:] ** 2).sum() / (residuals[:third_length] ** 2).sum()
    problem = (
        f"The errors of the last third are {np.sqrt(ratio):.2g} times the size of those of the "
        "first, so bands are too wide at one end and too narrow at the other. Try the log of the "
        "response, or a family whose noise grows with its mean."
    )
    p_value = 2 * stats.f.sf(max(ratio, 1 / ratio), third_length, third_length)
    return "Steady spread", "F, last third over first", ratio, p_value, problem
