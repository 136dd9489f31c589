"""The ranks of simulation-based calibration."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binom

from posterity.analysis.checking.sbc import (
    ECDF_PROBABILITIES,
    FALSE_POSITIVE_RATE,
    RANK_COUNT,
    RankCheck,
)
from posterity.exceptions import PosterityError, get_choice
from posterity.reports.plots.chains import Parameters
from posterity.reports.style import (
    BLUE,
    GREY,
    RED,
    add_legend,
    apply_style,
    create_panels,
    select_labels,
    set_bottom_xlabels,
)

_BIN_COUNT = 10


@apply_style
def sbc(
    result: RankCheck, parameters: Parameters = None, *, kind: str = "ecdf", ax: Axes | None = None
) -> Figure:
    """Ranks of the truth among the draws. Those of a right sampler stay within the grey band.

    `kind` is "ecdf", their cumulative share less the uniform's, which is what is tested; or
    "histogram", where a U means draws that are too narrow, and a slope a bias.
    """
    if not isinstance(result, RankCheck):
        raise PosterityError(f"plots.sbc takes the result of po.sbc, not {type(result).__name__}.")
    draw = get_choice("kind", kind, {"ecdf": _draw_ecdf, "histogram": _draw_histogram})
    labels = select_labels(list(result.ranks), parameters)
    figure, axes = create_panels(labels, height=1.7, ax=ax, sharey=True)
    for label, panel in zip(labels, axes, strict=True):
        is_ok = result.table.loc[label, "ok"]
        draw(panel, result, label, BLUE if is_ok else RED)
        panel.set_title("" if is_ok else "failed", loc="right", color=RED)
        panel.set_xlim(0, RANK_COUNT)
    set_bottom_xlabels(axes, "rank of the truth")
    add_legend(figure, axes[0])
    return figure


def _draw_ecdf(panel: Axes, result: RankCheck, label: str, colour: str) -> None:
    def compute_excess(counts: np.ndarray) -> np.ndarray:
        return np.pad(counts / len(result.ranks) - ECDF_PROBABILITIES, 1)

    grid = np.linspace(0, RANK_COUNT, len(ECDF_PROBABILITIES) + 2)
    low, high = map(compute_excess, result.limits)
    panel.fill_between(grid, low, high, color=GREY, alpha=0.18, lw=0, label="within chance")
    panel.plot(grid, compute_excess(result.counts[list(result.ranks).index(label)]), color=colour)


def _draw_histogram(panel: Axes, result: RankCheck, label: str, colour: str) -> None:
    limits = binom.interval(1 - FALSE_POSITIVE_RATE / _BIN_COUNT, len(result.ranks), 1 / _BIN_COUNT)
    panel.axhspan(*limits, color=GREY, alpha=0.18, lw=0, label="within chance")
    counts, edges = np.histogram(result.ranks[label], _BIN_COUNT, (0, RANK_COUNT))
    panel.stairs(counts, edges, fill=True, color=colour, alpha=0.6)
