"""A weighted point cloud, and the covariates that it gives at each site."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, format_count, format_list, get_choice
from posterity.spatial.neighbourhoods import (
    Ball,
    Column,
    Cone,
    Shape,
    cluster_points,
    sum_within_shape,
)
from posterity.spatial.points import parse_points, parse_values, to_labelled_frame

_AXES = ("x", "y", "z")


class PointCloud:
    """Points or block centres, each with a weight such as a grade, a density or a probability.

    The last of three axes is height, and points up.

    Parameters
    ----------
    points
        A table, or an array with a row per point and two or three columns.
    weights
        A column's name or an array; by default 1. They set the centre of mass and the spread,
        and are what the neighbourhood means average unless those are given `values`.
    axes
        The coordinates' columns, here and in tables of sites. By default x, y and any z.

    Examples
    --------
    >>> body = po.PointCloud(blocks, weights="grade")
    >>> sites.assign(distance=body.distance(sites), halo=body.cone_mean(sites, half_angle=30))
    """

    def __init__(self, points: Any, weights: Any = None, *, axes: Sequence[str] | None = None):
        points = to_labelled_frame(points, "points")
        self._table = points.copy() if isinstance(points, pd.DataFrame) else None
        if axes is None:
            is_flat = np.shape(points)[1:] == (2,) if self._table is None else "z" not in points
            axes = _AXES[: 3 - is_flat]
        if isinstance(axes, str) or len(axes) not in (2, 3):
            raise PosterityError(f"axes must name two or three columns, not {axes!r}.")
        self.axes = tuple(axes)
        self.points = parse_points(points, "points", self.axes)
        count = len(self.points)
        self.weights = parse_values(
            np.ones(count) if weights is None else weights, points, "weights", count
        )
        if not count or (self.weights < 0).any():
            raise PosterityError("A point cloud needs at least one point, and no negative weight.")
        self.points.flags.writeable = self.weights.flags.writeable = False

    @classmethod
    def from_blocks(cls, blocks: Any, *, axes: Sequence[str] | None = None) -> Self:
        """From a block model: an xarray DataArray over its axes. NaN marks a block as absent."""
        if not hasattr(blocks, "dims") or not hasattr(blocks, "to_series"):
            raise PosterityError(
                "from_blocks takes an xarray DataArray, with a dimension per axis."
            )
        if unlabelled_dims := [name for name in blocks.dims if name not in blocks.coords]:
            raise PosterityError(
                f"The blocks have no coordinates along {format_list(unlabelled_dims)}. Add them."
            )
        cells = blocks.to_series().dropna()
        cloud = cls(cells.index.to_frame(index=False), cells.to_numpy(), axes=axes)
        if extra_dims := [name for name in blocks.dims if name not in cloud.axes]:
            raise PosterityError(
                f"The blocks' {format_list(extra_dims)} is not an axis. Name it in axes=."
            )
        return cloud

    @property
    def centre(self) -> np.ndarray:
        """The centre of mass."""
        return self._normalized_weights @ self.points

    @property
    def covariance(self) -> np.ndarray:
        """The weighted covariance of the points about their centre, divided by the total weight."""
        offsets = self.points - self.centre
        return (offsets.T * self._normalized_weights) @ offsets

    def distance(self, sites: Any, kind: str = "euclidean") -> np.ndarray:
        """From each site to the centre of mass.

        `kind` is "euclidean", "horizontal", "vertical" (never negative), or "mahalanobis", which
        counts in standard deviations of the cloud along the way.
        """
        projections: dict[str, Callable[[np.ndarray], np.ndarray]] = {
            "euclidean": lambda offsets: offsets,
            "horizontal": lambda offsets: offsets[:, :2],
            "vertical": lambda offsets: offsets[:, 2:],
            "mahalanobis": self._whiten_offsets,
        }
        project = get_choice("kind of distance", kind, projections)
        if kind == "vertical":
            self._require_vertical_axis("A vertical distance")
        return np.linalg.norm(project(self._parse_sites(sites) - self.centre), axis=1)

    def radius_mean(
        self, sites: Any, radius: float, *, values: Any = None, empty: float = math.nan
    ) -> np.ndarray:
        """The mean over the points within `radius` of each site; `empty` where there are none."""
        return self._compute_mean(
            Ball(_validate_positive("radius", radius)), self._parse_sites(sites), values, empty
        )

    def column_mean(
        self, sites: Any, width: float, *, values: Any = None, empty: float = math.nan
    ) -> np.ndarray:
        """The mean in the square column, `width` across, from each site downward.

        For a block model, the width of a block gives the stack of blocks under the site.
        """
        self._require_vertical_axis("A column")
        return self._compute_mean(
            Column(_validate_positive("width", width)), self._parse_sites(sites), values, empty
        )

    def cone_mean(
        self, sites: Any, half_angle: float, *, values: Any = None, empty: float = math.nan
    ) -> np.ndarray:
        """The mean in the cone that opens downward from each site, `half_angle` in degrees."""
        if _validate_positive("half_angle", half_angle) >= 90:
            raise PosterityError(f"half_angle is in degrees, and under 90, not {half_angle!r}.")
        self._require_vertical_axis("A cone")
        cone = Cone(math.tan(math.radians(half_angle)))
        return self._compute_mean(cone, self._parse_sites(sites), values, empty)

    def _compute_mean(
        self, shape: Shape, sites: np.ndarray, values: Any, empty: float
    ) -> np.ndarray:
        if not isinstance(empty, Real):
            raise PosterityError(f"empty must be a number, such as 0, not {empty!r}.")
        averaged = self.weights if values is None else values
        averaged = parse_values(averaged, self._table, "points' values", len(self.points))
        totals, counts = sum_within_shape(shape, sites, self.points, self._clusters, averaged)
        return np.divide(totals, counts, out=np.full(len(sites), float(empty)), where=counts > 0)

    @cached_property
    def _clusters(self) -> list[np.ndarray]:
        return cluster_points(self.points)

    @cached_property
    def _normalized_weights(self) -> np.ndarray:
        if not self.weights.any():
            raise PosterityError("Every weight is 0, so the cloud has no centre of mass.")
        return self.weights / self.weights.sum()

    def _parse_sites(self, sites: Any) -> np.ndarray:
        return parse_points(sites, "sites", self.axes)

    def _require_vertical_axis(self, operation: str) -> None:
        if len(self.axes) < 3:
            raise PosterityError(
                f"{operation} needs a vertical axis, but the cloud has two. Add z."
            )

    def _whiten_offsets(self, offsets: np.ndarray) -> np.ndarray:
        covariance = self.covariance
        sds = np.sqrt(np.diag(covariance))
        if (sds > 1e-12 * np.abs(self.centre)).all():
            variances, directions = np.linalg.eigh(covariance / np.outer(sds, sds))
            if variances[0] > 1e-12:
                return offsets / sds @ directions / np.sqrt(variances)
        raise PosterityError(
            "The cloud's weight lies in a plane, on a line or at a point, so it has no "
            "Mahalanobis distance. Use kind='euclidean'."
        )

    def __repr__(self) -> str:
        return (
            f"PointCloud of {format_count(len(self.points), 'point')} over {format_list(self.axes)}"
        )


def _validate_positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise PosterityError(f"{name} must be a positive, finite number, not {value!r}.")
    return float(value)
