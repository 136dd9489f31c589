"""Draws ArviZ's plots on given matplotlib axes.

ArviZ sees numbers alone. Titles and legends stay ours, so that users' text stays text, and pyplot
makes no figure.
"""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from posterity.diagnostics import shapes
from posterity.reports.style import COLOURS, SKY

if TYPE_CHECKING:
    import xarray as xr

type Visuals = Mapping[str, Mapping[str, Any]]


def to_dataset(values: Any, kind: str = "", **coordinates: Any) -> xr.Dataset:
    """Wrap an array for ArviZ. `coordinates` name its axes in order; None counts from 0."""
    import xarray as xr

    sizes = zip(coordinates.items(), np.shape(values), strict=True)
    axes = [
        (name, np.arange(size) if coordinates is None else coordinates)
        for (name, coordinates), size in sizes
    ]
    return xr.DataArray(np.asarray(values), axes, name="value", attrs={"kind": kind}).to_dataset()


def get_chain_aesthetics(count: int) -> dict[str, list[str]]:
    """Return each chain's colour, and its label if the colours are distinct."""
    return {
        "color": [COLOURS[index % len(COLOURS)] for index in range(count)],
        "label": [f"chain {index}" if count <= len(COLOURS) else "" for index in range(count)],
    }


def draw_arviz_plot(
    plot: str,
    panel: Axes,
    draws: xr.Dataset,
    aesthetics: Visuals,
    *,
    overlay: tuple[str, Mapping[str, Any]] = ("", {}),
    without: str = "",
    **options: Any,
) -> None:
    """Draw ArviZ's `plot_<plot>` on `panel` with `aesthetics`, omitting the visuals in `without`.

    `each` is a dimension, and the properties that differ along it.
    """
    import arviz_plots
    import xarray as xr

    target = np.empty((), dtype=object)
    target[()] = panel
    layout = xr.DataTree(xr.Dataset({"plot": target}))
    dimension, varied = overlay
    aes = {name: [dimension] for name in varied}
    collection = arviz_plots.PlotCollection(draws, layout, aes=aes, backend="matplotlib", **varied)
    visuals = dict.fromkeys(without.split(), False) | dict(aesthetics)
    options = {"sample_dims": ["chain", "draw"]} | options
    # Broken chains are what these plots are for, and the verdict says what is wrong with them.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        getattr(arviz_plots, f"plot_{plot}")(
            draws, plot_collection=collection, visuals=visuals, **options
        )


def draw_chains(
    plot: str,
    panel: Axes,
    draws: np.ndarray,
    aesthetics: Visuals,
    steps: Any = None,
    **options: Any,
) -> None:
    """Call `draw_arviz_plot` for `draws` of shape (chains, draws), coloured by chain."""
    overlay = ("chain", get_chain_aesthetics(len(draws)))
    draw_arviz_plot(
        plot,
        panel,
        to_dataset(draws, chain=None, draw=steps),
        aesthetics,
        overlay=overlay,
        **options,
    )


def draw_density(panel: Axes, draws: np.ndarray, **look: Any) -> None:
    """Draw a kernel density estimate, or a vertical line for constant draws."""
    grid, densities = shapes.estimate_density(draws)
    if len(grid):
        curve = to_dataset([grid, densities], "kde", plot_axis=["x", "y"], point=None)
        _draw_distribution(panel, curve, {"dist": look})
    else:
        panel.axvline(draws.flat[0], **look)


def draw_histogram(
    panel: Axes, draws: np.ndarray, limits: tuple[float, float] | None = None
) -> None:
    densities, edges = shapes.compute_histogram(draws, limits or shapes.compute_plot_range(draws))
    parts = ["histogram", "left_edges", "right_edges"]
    bars = to_dataset([densities, edges[:-1], edges[1:]], "hist", plot_axis=parts, bar=None)
    look = {"color": SKY, "alpha": 0.7, "linewidth": 0, "label": "draws"}
    _draw_distribution(panel, bars, {"face": look})


def _draw_distribution(panel: Axes, shape: xr.Dataset, aesthetics: Visuals) -> None:
    # ArviZ is handed the shape, since its own would span every outlier and flatten the rest.
    without = "dist credible_interval point_estimate point_estimate_text title remove_axis"
    options = {"stats": {"dist": shape}, "kind": shape["value"].kind, "sample_dims": ["plot_axis"]}
    draw_arviz_plot("dist", panel, shape, aesthetics, without=without, **options)
