"""Maps of a likelihood cube."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from posterity.analysis.scenarios.attributes import require_cube, share_above
from posterity.exceptions import PosterityError, build_unknown_name_error
from posterity.reports.style import (
    ORANGE,
    Plot,
    apply_style,
    create_panels,
    format_label,
    set_bottom_xlabels,
)

_MAX_SLICES = 12
_BACKGROUND_COLOUR = "#dfe3e8"
_COLOUR_SCALE_RATIO = 1e4


@apply_style
def cube_slices(
    cube: xr.DataArray, along: str | None = None, at: Any = None, *, ax: Axes | None = None
) -> Figure:
    """The weight in each cell. A 3-D cube is cut `along` an axis, by default its last.

    `at` is a coordinate or a list of them; by default the heaviest slices are shown.
    """
    slices = _slice_cube(require_cube(cube), along, at)
    figure, axes = create_panels(list(slices), height=2.5 if len(slices) > 1 else 4.5, ax=ax)
    top = float(np.nan_to_num(cube.max())) or 1.0
    colours = colormaps["viridis_r"].with_extremes(under=_BACKGROUND_COLOUR)
    for plane, panel in zip(slices.values(), axes, strict=True):
        mesh = _draw_heatmap(
            panel,
            plane.clip(min=top / _COLOUR_SCALE_RATIO / 2),
            colours,
            LogNorm(top / _COLOUR_SCALE_RATIO, top),
        )
        panel.set_ylabel(format_label(plane.dims[1]) * (panel is axes[0]))
    set_bottom_xlabels(axes, format_label(plane.dims[0]))
    label = "weight (grey: less; white: no scenario)"
    figure.colorbar(mesh, ax=axes, label=label, extend="min", aspect=30, shrink=0.9)
    return figure


@apply_style
def cube_threshold(cube: xr.DataArray, level: float, *, ax: Axes | None = None) -> Figure:
    """The cells whose weight is above a level. A 3-D cube is seen along each of its axes."""
    headline = f"{share_above(cube, level):.1%} of the occupied cells are above {level:.3g}"
    marks = (cube > level).where(cube.notnull())
    views = {headline: marks}
    if cube.ndim == 3:
        views = {f"Seen along {axis}": marks.max([axis]) for axis in reversed(cube.dims)}
    figure, axes = create_panels(list(views), height=2.9 if len(views) > 1 else 4.5, ax=ax)
    for view, panel in zip(views.values(), axes, strict=True):
        _draw_heatmap(panel, view, ListedColormap([_BACKGROUND_COLOUR, ORANGE]), Normalize(0, 1))
        panel.set(xlabel=format_label(view.dims[0]), ylabel=format_label(view.dims[1]))
    if len(views) > 1:
        figure.suptitle(headline, x=0.01, ha="left", weight="bold")
    keys = [Patch(color=ORANGE, label="above"), Patch(color=_BACKGROUND_COLOUR, label="not above")]
    if isinstance(figure, Plot):
        figure.legend(handles=keys, loc="outside lower right", ncols=2)
    else:
        axes[0].legend(handles=keys)
    return figure


def _slice_cube(cube: xr.DataArray, along: str | None, at: Any) -> dict[str, xr.DataArray]:
    if cube.ndim == 2:
        if along is not None or at is not None:
            raise PosterityError("This cube has two axes, so leave out along and at.")
        return {"Weight by cell": cube}
    axis = cube.dims[-1] if along is None else along
    if axis not in cube.dims:
        raise build_unknown_name_error("axis", axis, cube.dims)
    edges = _get_cell_edges(cube[axis])
    if at is None:
        heaviest = np.argsort(-cube.sum(set(cube.dims) - {axis}).to_numpy(), kind="stable")
        indices = np.sort(heaviest[: _MAX_SLICES // 2])
    else:
        requested = np.atleast_1d(at)
        is_inside = (
            requested.dtype.kind in "iuf"
            and ((requested >= edges[0]) & (requested <= edges[-1])).all()
        )
        if not is_inside or not 0 < len(requested) <= _MAX_SLICES:
            raise PosterityError(
                f"at must be up to {_MAX_SLICES} values of {axis}, from {edges[0]:g} to "
                f"{edges[-1]:g}, not {at!r}."
            )
        indices = np.searchsorted(edges[1:-1], requested, side="right")
    digits = max(0, 1 - int(np.floor(np.log10(np.diff(edges).min()))))
    return {
        f"{axis} from {edges[k]:,.{digits}f} to {edges[k + 1]:,.{digits}f}": cube.isel({axis: k})
        for k in indices
    }


def _get_cell_edges(axis: xr.DataArray) -> np.ndarray:
    """Return the stored cell edges, or infer them if the cube has been sliced."""
    centres, edges = axis.to_numpy(), np.asarray(axis.attrs.get("edges", []))
    if len(edges) == len(centres) + 1:
        return edges
    steps = np.diff(centres) if len(centres) > 1 else np.ones(1)
    return np.append(
        centres - np.append(steps[0], steps)[: len(centres)] / 2, centres[-1] + steps[-1] / 2
    )


def _draw_heatmap(panel: Axes, plane: xr.DataArray, colours: Any, norm: Normalize) -> Any:
    across, up = (_get_cell_edges(plane[axis]) for axis in plane.dims)
    panel.locator_params(nbins=4)
    return panel.pcolormesh(across, up, plane.to_numpy().T, cmap=colours, norm=norm)
