"""Sums over the points that lie within a shape placed at each site.

One k-d tree partitions the points into clusters, and another finds the candidate sites for each
cluster. Those pairs are tested as a dense block, which is much faster than enumerating them.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

_POINTS_PER_CLUSTER = 512
_SITES_PER_TILE = 256
# Far above rounding error, so that a point on a boundary is inside however it was computed.
_BOUNDARY_FACTOR = 1 + 1e-12


class Shape(Protocol):
    axes: ClassVar[slice]
    """The axes along which `compute_max_distance` is measured."""

    def compute_max_distance(self, depth: float) -> float:
        """Return the largest distance from a site to a contained point at most `depth` below it."""

    def contains_points(self, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return a (sites, points) mask of the points inside the shape at each site."""


@dataclass(frozen=True)
class Ball:
    radius: float
    axes: ClassVar = slice(None)

    def compute_max_distance(self, depth: float) -> float:
        return self.radius

    def contains_points(self, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
        return cdist(sites, points) <= self.radius * _BOUNDARY_FACTOR


@dataclass(frozen=True)
class Column:
    width: float
    axes: ClassVar = slice(2)

    def compute_max_distance(self, depth: float) -> float:
        return self.width / np.sqrt(2)

    def contains_points(self, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
        horizontal_distances = cdist(sites[:, :2], points[:, :2], "chebyshev")
        return (horizontal_distances <= self.width / 2 * _BOUNDARY_FACTOR) & (
            points[:, 2] <= sites[:, 2:]
        )


@dataclass(frozen=True)
class Cone:
    slope: float
    axes: ClassVar = slice(2)

    def compute_max_distance(self, depth: float) -> float:
        return self.slope * max(depth, 0)

    def contains_points(self, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
        radii = sites[:, 2:] - points[:, 2]
        radii *= self.slope * _BOUNDARY_FACTOR
        return cdist(sites[:, :2], points[:, :2]) <= radii


def cluster_points(points: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the points in each leaf of their k-d tree."""

    def collect_leaves(node: Any) -> list[np.ndarray]:
        return (
            [node.idx]
            if hasattr(node, "idx")
            else collect_leaves(node.less) + collect_leaves(node.greater)
        )

    return collect_leaves(KDTree(points, _POINTS_PER_CLUSTER, balanced_tree=False).tree)


def sum_within_shape(
    shape: Shape,
    sites: np.ndarray,
    points: np.ndarray,
    clusters: list[np.ndarray],
    values: np.ndarray,
) -> np.ndarray:
    """Return the sum of `values` and the point count in `shape` at each site, as (2, sites).

    `sites` is (sites, axes), `points` is (n, axes), `values` is (n,), and `clusters` partitions the
    point indices.
    """
    tree, max_height = KDTree(sites[:, shape.axes]), sites[:, -1].max(initial=-np.inf)
    sums = np.zeros((len(sites), 2))
    for cluster in clusters:
        members, terms = points[cluster], np.column_stack([values[cluster], np.ones(len(cluster))])
        low, high = members.min(axis=0), members.max(axis=0)
        radius = (
            shape.compute_max_distance(max_height - low[-1])
            + np.linalg.norm((high - low)[shape.axes]) / 2
        )
        candidates = tree.query_ball_point(((low + high) / 2)[shape.axes], 1.001 * radius)
        for start in range(0, len(candidates), _SITES_PER_TILE):
            site_indices = np.array(candidates[start : start + _SITES_PER_TILE])
            sums[site_indices] += (
                shape.contains_points(sites[site_indices], members).astype(float) @ terms
            )
    return sums.T
