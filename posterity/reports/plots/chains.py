"""Chain diagnostics. Each plot takes a fit, or any input or result of `po.diagnose`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.diagnostics import shapes
from posterity.diagnostics.checks import MIN_ESS
from posterity.diagnostics.convergence import (
    MIN_DRAWS,
    STATISTIC_COLUMNS,
    compute_convergence_statistics,
)
from posterity.exceptions import PosterityError
from posterity.inference.settings import validate_integer, validate_positive_number
from posterity.reports.plots.arviz_adapters import (
    draw_chains,
    draw_density,
    get_chain_aesthetics,
)
from posterity.reports.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    SKY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    hide_density_axis,
    select_labels,
    set_bottom_xlabels,
)
from posterity.workflows.diagnose import convert_to_chains
from posterity.workflows.result import Fit

type Parameters = str | Sequence[str] | None

_DERIVED_QUANTITIES = {"lp": Fit.log_posterior, "deviance": Fit.deviance}
_ESS_STEPS = 12


def get_chain_draws(fit: Any, parameters: Parameters, **options: Any) -> dict[str, np.ndarray]:
    """Return (chains, draws) for each label to plot. "lp" and "deviance" may be among them."""
    chains = convert_to_chains(fit)
    extras = _DERIVED_QUANTITIES if isinstance(fit, Fit) else {"lp"} & chains.stats.keys()
    known = list(dict.fromkeys([*chains.labels, *extras]))
    if parameters is None:
        parameters = fit.headline if isinstance(fit, Fit) else chains.labels

    def draws(label: str) -> np.ndarray:
        if label in chains.labels:
            return chains[label]
        return _DERIVED_QUANTITIES[label](fit) if isinstance(fit, Fit) else chains.stats[label]

    return {label: draws(label) for label in select_labels(known, parameters, **options)}


def _iterate_chains(rows: np.ndarray) -> Iterator[tuple[Any, dict[str, Any]]]:
    aesthetics = get_chain_aesthetics(len(rows))
    for index, row in enumerate(rows):
        yield row, {name: values[index] for name, values in aesthetics.items()}


def _is_drawable(panel: Axes, draws: np.ndarray, min_count: int) -> bool:
    """Return whether `draws` are finite and vary; if not, write the reason on `panel`."""
    if not np.isfinite(draws).all():
        why = "NaN or infinite draws"
    elif draws.shape[1] < min_count:
        why = "too few draws"
    elif not np.ptp(draws):
        why = "constant"
    else:
        return True
    panel.text(0.5, 0.5, why, transform=panel.transAxes, ha="center", va="center", color=RED)
    return False


def _finalize_axes(figure: Figure, axes: Sequence[Axes], xlabel: str = "") -> Figure:
    set_bottom_xlabels(axes, xlabel)
    add_legend(figure, max(axes, key=lambda panel: len(panel.get_legend_handles_labels()[1])))
    return figure


@apply_style
def trace(
    fit: Any, parameters: Parameters = None, *, warmup: bool | None = None, ax: Axes | None = None
) -> Figure:
    """Each chain's draws in order. Sound chains overlap in one level band.

    `parameters` may name "lp", the log posterior, and "deviance". A warm-up that was kept is shown
    before draw 0, unless `warmup` is False.
    """
    draws_by_label, warmup_chains = (
        get_chain_draws(fit, parameters),
        fit.warmup if isinstance(fit, Fit) else None,
    )
    if warmup and warmup_chains is None:
        raise PosterityError("There is no warm-up to show. Fit again with keep_warmup=True.")
    figure, axes = create_panels(list(draws_by_label), height=1.6, ax=ax)
    for (label, draws), panel in zip(draws_by_label.items(), axes, strict=True):
        steps = np.arange(draws.shape[1], dtype=float)
        if warmup_chains is not None and warmup is not False:
            first = (
                warmup_chains[label]
                if label in warmup_chains.labels
                else warmup_chains.stats.get(label)
            )
            if first is not None:
                before = np.arange(-first.shape[1], 0) / fit.settings.thin
                steps, draws = np.append(before, steps), np.hstack([first, draws])
                panel.axvspan(before[0], 0, color=GREY, alpha=0.13, lw=0, label="warm-up")
        aesthetics = {"trace": {"width": 0.5, "alpha": 0.75}}
        draw_chains("trace", panel, draws, aesthetics, steps, without="title xlabel ticklabels")
        panel.margins(x=0)
    return _finalize_axes(figure, axes, "draw")


@apply_style
def rank(fit: Any, parameters: Parameters = None, *, ax: Axes | None = None) -> Figure:
    """How far each chain's ranks are from even. Sound chains stay near zero, in the grey band.

    The curve is the share of a chain's draws below each rank among all draws, less that expected.
    """
    draws_by_label = get_chain_draws(fit, parameters)
    figure, axes = create_panels(list(draws_by_label), height=1.6, ax=ax, sharey=True)
    # Not ArviZ's plot_rank, which always runs a slow test that assumes independent draws.
    grid, chance = shapes.compute_rank_envelope(len(next(iter(draws_by_label.values()))), MIN_ESS)
    for draws, panel in zip(draws_by_label.values(), axes, strict=True):
        name = f"chance at ESS {MIN_ESS}"
        panel.fill_between(grid, -chance, chance, color=GREY, alpha=0.18, lw=0, label=name)
        if _is_drawable(panel, draws, 2):
            rank_grid, differences = shapes.compute_rank_ecdf_differences(draws)
            for difference, line_style in _iterate_chains(differences):
                panel.plot(rank_grid, difference, linewidth=1, **line_style)
        panel.set_xlim(0, 1)
    return _finalize_axes(figure, axes, "fractional rank")


@apply_style
def density(fit: Any, parameters: Parameters = None, *, ax: Axes | None = None) -> Figure:
    """Each chain's own density. Sound chains give the same curve."""
    draws_by_label = get_chain_draws(fit, parameters)
    figure, axes = create_panels(list(draws_by_label), height=1.7, ax=ax)
    for draws, panel in zip(draws_by_label.values(), axes, strict=True):
        for chain, look in _iterate_chains(draws):
            draw_density(panel, chain, linewidth=1.1, **look)
        hide_density_axis(panel)
    return _finalize_axes(figure, axes)


@apply_style
def running_mean(fit: Any, parameters: Parameters = None, *, ax: Axes | None = None) -> Figure:
    """Each chain's mean so far. Sound chains close in on one value."""
    draws_by_label = get_chain_draws(fit, parameters)
    figure, axes = create_panels(list(draws_by_label), height=1.6, ax=ax)
    for draws, panel in zip(draws_by_label.values(), axes, strict=True):
        means = shapes.compute_running_means(draws)
        for chain, look in _iterate_chains(means):
            panel.plot(chain, linewidth=1, **look)
        panel.axhline(means[:, -1].mean(), color=TEXT_COLOUR, lw=0.8, ls="--", label="mean of all")
        # The first few means would set the scale, and hide the rest.
        low, high = shapes.compute_plot_range(means[:, means.shape[1] // 50 :])
        panel.set_ylim(low - (high - low) / 4, high + (high - low) / 4)
        panel.margins(x=0)
    return _finalize_axes(figure, axes, "draw")


@apply_style
def last_part(
    fit: Any, parameters: Parameters = None, *, share: float = 0.25, ax: Axes | None = None
) -> Figure:
    """The density of whole chains against that of their last `share`. They should agree."""
    draws_by_label, share = (
        get_chain_draws(fit, parameters),
        validate_positive_number("share", share, below=1),
    )
    figure, axes = create_panels(list(draws_by_label), height=1.7, ax=ax)
    for draws, panel in zip(draws_by_label.values(), axes, strict=True):
        panel.fill_between(
            *shapes.estimate_density(draws), color=SKY, alpha=0.4, lw=0, label="whole chains"
        )
        last = draws[:, int((1 - share) * draws.shape[1]) :]
        draw_density(panel, last, color=ORANGE, label=f"last {100 * share:g}%")
        hide_density_axis(panel)
    return _finalize_axes(figure, axes)


@apply_style
def autocorrelation(
    fit: Any, parameters: Parameters = None, *, lags: int = 30, ax: Axes | None = None
) -> Figure:
    """How much each draw resembles those before it. It should soon fall to the grey band."""
    draws_by_label, lags = get_chain_draws(fit, parameters), validate_integer("lags", lags)
    figure, axes = create_panels(list(draws_by_label), height=1.5, ax=ax, sharey=True)
    for draws, panel in zip(draws_by_label.values(), axes, strict=True):
        # ArviZ 1.3 works its band out from the number of lags, not of draws.
        noise = 2 / np.sqrt(draws.shape[1])
        panel.axhspan(-noise, noise, color=GREY, alpha=0.18, linewidth=0)
        last = min(lags, draws.shape[1])
        options: dict[str, Any] = {"max_lag": last + 1, "sample_dims": ["draw"]}
        options["without"] = "credible_interval ref_line title xlabel"
        if _is_drawable(panel, draws, 2):
            draw_chains("autocorr", panel, draws, {"lines": {"width": 1}}, **options)
        panel.set_xlim(0, last)
    return _finalize_axes(figure, axes, "lag")


@apply_style
def ess_growth(fit: Any, parameters: Parameters = None, *, ax: Axes | None = None) -> Figure:
    """Bulk and tail ESS as draws are added. In sound chains both grow in proportion."""
    draws_by_label = get_chain_draws(fit, parameters)
    figure, axes = create_panels(list(draws_by_label), height=1.6, ax=ax)
    for draws, panel in zip(draws_by_label.values(), axes, strict=True):
        steps = min(_ESS_STEPS, draws.shape[1] // MIN_DRAWS)
        if _is_drawable(panel, draws, 2 * MIN_DRAWS):
            # The verdict's own ESS, since ArviZ's tail ESS differs on tied draws.
            lengths = np.arange(1, steps + 1) * draws.shape[1] // steps
            table = np.vstack(
                [compute_convergence_statistics(draws[None, :, :length]) for length in lengths]
            )
            for part, colour, marker in (("bulk", BLUE, "o"), ("tail", ORANGE, "s")):
                line_style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 3}
                ess = table[:, STATISTIC_COLUMNS.index(f"ess_{part}")]
                panel.plot(lengths * len(draws), ess, label=f"{part} ESS", **line_style)
        panel.axhline(MIN_ESS, color=TEXT_COLOUR, lw=0.8, ls="--", label=f"{MIN_ESS} needed")
        panel.set(xlim=(0, 1.05 * draws.size), ylim=(0, None))
        panel.locator_params(axis="x", nbins=4)
    return _finalize_axes(figure, axes, "draws of all chains")
