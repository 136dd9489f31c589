"""One proportion, its test, and the arms of an A/B test."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from posterity.diagnostics import shapes
from posterity.diagnostics.intervals import IntervalSpec
from posterity.models.bayes_factor_scale import format_exponential
from posterity.models.proportions.arms import Proportions
from posterity.models.proportions.model import Proportion
from posterity.models.proportions.posterior import LABEL, compute_beta_interval
from posterity.models.proportions.testing import ProportionTest
from posterity.reports.plots.evidence import format_evidence_axis, mark_null_densities
from posterity.reports.plots.marginals import hide_density_axis
from posterity.reports.plots.model_comparison import require_result_type, set_row_labels
from posterity.reports.style import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    SKY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
)

_MAX_POINTS = 1000
_MAX_MARKERS = 40


def _build_rate_grid(posterior: Any, *marks: float) -> np.ndarray:
    """Return a grid over [0, 1], or over a subrange if the posterior is narrow."""
    ends = posterior.ppf([0.0005, 0.9995])
    low, high = min([ends[0], *marks]), max([ends[1], *marks])
    margin = 1.0 if ends[1] - ends[0] > 0.08 else (high - low) / 2
    full_grid = np.linspace(max(low - margin, 0), min(high + margin, 1), 500)
    return np.union1d(full_grid, np.linspace(ends[0], ends[1], 200))


def _finalize_axes(figure: Figure, panel: Axes, grid: np.ndarray, *curves: np.ndarray) -> Figure:
    # A density may be infinite at 0 or 1, so the tallest few points do not set the scale.
    top = max(np.quantile(curve[np.isfinite(curve)], 0.99) for curve in curves)
    panel.set(xlim=(grid[0], grid[-1]), ylim=(0, 1.12 * top), xlabel=LABEL)
    hide_density_axis(panel)
    add_legend(figure, panel)
    return figure


@apply_style
def proportion(
    model: Proportion, *, prob: float = 0.95, interval: str = "hdi", ax: Axes | None = None
) -> Figure:
    """Prior, likelihood (scaled to an area of 1) and posterior, with its interval shaded."""
    exact, band = (
        require_result_type(model, Proportion, "po.proportion").exact(),
        IntervalSpec(prob, interval),
    )
    posterior, (lower, upper) = (
        exact.marginal(LABEL).distribution,
        exact.marginal(LABEL).compute_interval(band),
    )
    grid = np.union1d(
        _build_rate_grid(posterior, *[model.mle] * bool(model.trials)), [lower, upper]
    )
    prior, densities = stats.beta.pdf(grid, model.prior.a, model.prior.b), posterior.pdf(grid)
    likelihood = stats.beta.pdf(grid, model.successes + 1, model.trials - model.successes + 1)
    figure, (panel,) = create_panels([model.formula], height=2.6, ax=ax)
    panel.plot(grid, prior, color=ORANGE, linestyle="--", label="prior")
    panel.plot(
        grid, likelihood, color=TEXT_COLOUR, linestyle=":", lw=2, label="likelihood", zorder=3
    )
    panel.plot(grid, densities, color=BLUE, label="posterior")
    inside = (lower <= grid) & (grid <= upper)
    panel.fill_between(grid, densities, where=inside, color=SKY, alpha=0.4, lw=0, label=str(band))
    return _finalize_axes(figure, panel, grid, prior, likelihood, densities)


@apply_style
def updating(
    model: Proportion, *, prob: float = 0.95, interval: str = "hdi", ax: Axes | None = None
) -> Figure:
    """The posterior mean and interval as the trials come in."""
    successes, trials = require_result_type(model, Proportion, "po.proportion").running_totals
    indices, band = _subsample_indices(len(trials)), IntervalSpec(prob, interval)
    a, b = model.prior.a + successes[indices], model.prior.b + (trials - successes)[indices]
    figure, (panel,) = create_panels(["The posterior, batch by batch"], height=2.4, ax=ax)
    limits = compute_beta_interval(a, b, band)
    panel.fill_between(trials[indices], *limits, color=SKY, alpha=0.4, lw=0, label=str(band))
    panel.plot(
        trials[indices],
        a / (a + b),
        marker="o" * (len(indices) <= _MAX_MARKERS),
        ms=3,
        label="mean",
    )
    panel.set(xlabel="trials", ylabel=LABEL)
    add_legend(figure, panel)
    return figure


def _subsample_indices(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _MAX_POINTS).round().astype(int))


@apply_style
def future_successes(model: Proportion, trials: int, *, ax: Axes | None = None) -> Figure:
    """The predictive distribution of the successes in so many further trials."""
    chances = require_result_type(model, Proportion, "po.proportion").predictive(trials)
    likely = chances.index[chances > chances.max() / 1000]
    chances = chances.loc[likely[0] : likely[-1]] if trials > _MAX_MARKERS else chances
    figure, (panel,) = create_panels(
        [f"Successes in the next {trials:,} trials"], height=2.2, ax=ax
    )
    if len(chances) > 100:
        panel.fill_between(chances.index, chances, step="mid", color=BLUE, lw=0)
    else:
        panel.bar(chances.index, chances, color=BLUE)
    panel.locator_params(axis="x", integer=True)
    panel.set(xlabel="successes", ylabel="probability", ylim=(0, None))
    return figure


@apply_style
def proportion_test(test: ProportionTest, *, ax: Axes | None = None) -> Figure:
    """The alternative's prior and posterior. Their heights at the null give the Bayes factor."""
    model = require_result_type(test, ProportionTest, "proportion.test").proportion
    grid = _build_rate_grid(stats.beta(model.posterior.a, model.posterior.b), test.value)
    near = test.value + np.ptp(grid) * np.linspace(-0.05, 0.05, 201)
    grid = np.union1d(grid, [test.value, *near[(near > 0) & (near < 1)]])
    prior, posterior = (
        np.exp(test.log_density(e.a, e.b, grid)) for e in (model.prior, model.posterior)
    )
    title = f"{test.alternative} against {test.null}: BF10 = {format_exponential(test.log_bf10)}"
    figure, (panel,) = create_panels([title], height=2.6, ax=ax)
    panel.plot(grid, prior, color=ORANGE, linestyle="--", label="prior")
    panel.plot(grid, posterior, color=BLUE, label="posterior")
    densities = np.array([curve[grid == test.value][0] for curve in (prior, posterior)])
    mark_null_densities(panel, test.value, *densities)
    return _finalize_axes(figure, panel, grid, prior, posterior, densities)


@apply_style
def sequential(test: ProportionTest, *, ax: Axes | None = None) -> Figure:
    """The Bayes factor as the trials come in."""
    table = require_result_type(test, ProportionTest, "proportion.test").sequential()
    table = table.iloc[_subsample_indices(len(table))]
    figure, (panel,) = create_panels(["The Bayes factor, batch by batch"], height=2.8, ax=ax)
    panel.plot(table["trials"], table["log_bf10"], marker="o" * (len(table) <= _MAX_MARKERS), ms=3)
    panel.set_xlabel("trials")
    format_evidence_axis(panel, table["log_bf10"], test)
    return figure


@apply_style
def robustness(test: ProportionTest, *, ax: Axes | None = None) -> Figure:
    """The Bayes factor under priors of the same mean, from wide to narrow."""
    table, stated_prior = (
        require_result_type(test, ProportionTest, "proportion.test").robustness(),
        test.proportion.prior,
    )
    figure, (panel,) = create_panels(["The Bayes factor under other priors"], height=2.8, ax=ax)
    panel.plot(table["a"] + table["b"], table["log_bf10"])
    panel.plot(
        stated_prior.a + stated_prior.b,
        test.log_bf10,
        "o",
        color=ORANGE,
        ms=8,
        label=str(stated_prior),
    )
    panel.set_xscale("log")
    panel.xaxis.set_major_formatter("{x:g}")
    panel.set_xlabel(
        f"a + b of a Beta prior with mean {stated_prior.centre:.3g}: narrower to the right"
    )
    format_evidence_axis(panel, table["log_bf10"], test)
    add_legend(figure, panel)
    return figure


@apply_style
def arms(result: Proportions, *, ax: Axes | None = None) -> Figure:
    """Each arm's posterior rate."""
    names, (a, b) = (
        list(require_result_type(result, Proportions, "po.proportions").counts),
        result.shapes,
    )
    figure, (panel,) = create_panels(["Each arm's rate"], height=2.5, ax=ax)
    ends = stats.beta.ppf([0.0005, 0.9995], a[:, None], b[:, None])
    grid = np.union1d(
        np.linspace(ends[:, 0], ends[:, 1], 150), np.linspace(ends.min(), ends.max(), 300)
    )
    curves = stats.beta.pdf(grid, a[:, None], b[:, None])
    for name, densities, colour in zip(names, curves, cycle(COLOURS)):
        label = format_label(name, 24) if len(names) <= len(COLOURS) else None
        panel.plot(grid, densities, color=colour if label else BLUE, label=label)
        panel.fill_between(grid, densities, color=colour if label else SKY, alpha=0.12, lw=0)
    _finalize_axes(figure, panel, grid, *curves)
    panel.set_xlabel("rate")
    return figure


def format_lift(lift: float) -> str:
    """Format a lift as a percentage, or as a multiple if it is large."""
    if -1 < lift <= -0.98 or lift > 8.5:
        return f"\N{MULTIPLICATION SIGN} {format_exponential(np.log1p(lift))}"
    return f"{100 * lift:+.3g}%"


def _format_ratio_axis(panel: Axes) -> None:
    """Put ticks at round lifts on an axis of log ratios."""
    ends = np.array(panel.get_xlim())
    if np.ptp(ends) < 2:
        lifts = np.asarray(MaxNLocator(6).tick_values(*np.expm1(ends)))
        ticks = np.log1p(lifts[lifts > -1])
    else:
        unit = np.log(2 if np.ptp(ends) < 6 else 10)
        ticks = unit * np.asarray(MaxNLocator(8, integer=True).tick_values(*ends / unit))
    ticks = ticks[(ends[0] <= ticks) & (ticks <= ends[1])]
    panel.set_xticks(ticks, [format_lift(np.expm1(tick)) if tick else "0" for tick in ticks])


@apply_style
def lift(
    result: Proportions, *, prob: float = 0.95, interval: str = "hdi", ax: Axes | None = None
) -> Figure:
    """Each arm's rate over the baseline's: the median, its interval and the posterior's shape."""
    table = require_result_type(result, Proportions, "po.proportions").summary(prob, interval)
    table, band = table.drop(index=[result.baseline]), str(IntervalSpec(prob, interval))
    title, positions = f"Lift over {result.baseline}", np.arange(len(table))
    figure, (panel,) = create_panels([title], height=0.9 + 0.42 * len(table), ax=ax)
    for position, name in enumerate(table.index):
        grid, densities = shapes.estimate_density(result.log_ratios(name))
        tops = position - 0.45 * densities / densities.max(initial=0)
        panel.fill_between(grid, tops, position, color=SKY, alpha=0.4, lw=0)
    logs = np.log1p(table[["lift", "lift_lower", "lift_upper"]].clip(lower=-1 + 1e-15))
    panel.hlines(positions, logs["lift_lower"], logs["lift_upper"], BLUE, label=band)
    panel.plot(logs["lift"], positions, "o", color=BLUE, label="median")
    panel.axvline(0, color=GREY, linestyle="--", lw=0.8)
    _format_ratio_axis(panel)
    set_row_labels(panel, list(table.index))
    add_legend(figure, panel)
    return figure
