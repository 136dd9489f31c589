import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.spatial.distance import mahalanobis

from posterity.exceptions import PosterityError
from posterity.spatial import PointCloud, neighbourhoods

UTM_OFFSET = np.array([5e5, 7e6, 0])


def simulate_cloud(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(300, 3)) @ rng.normal(0, 30, (3, 3)) + UTM_OFFSET
    return points, rng.gamma(2, size=300), rng.normal(0, 70, (60, 3)) + UTM_OFFSET


@pytest.mark.parametrize("seed", range(3))
def test_distances_match_brute_force(seed):
    points, weights, sites = simulate_cloud(seed)
    cloud, centre = PointCloud(points, weights), np.average(points, axis=0, weights=weights)
    precision = np.linalg.inv(np.cov(points.T, aweights=weights, ddof=0))
    east, north, up = (sites - centre).T
    expected_by_kind = {
        "euclidean": np.sqrt(east**2 + north**2 + up**2),
        "horizontal": np.hypot(east, north),
        "vertical": abs(up),
        "mahalanobis": [mahalanobis(site, centre, precision) for site in sites],
    }
    assert_allclose(cloud.centre, centre)
    for kind, expected in expected_by_kind.items():
        assert_allclose(cloud.distance(sites, kind), expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_neighbourhood_means_match_brute_force(seed, monkeypatch):
    monkeypatch.setattr(neighbourhoods, "_POINTS_PER_CLUSTER", 4 ** (seed + 1))
    monkeypatch.setattr(neighbourhoods, "_SITES_PER_TILE", 7)
    points, weights, sites = simulate_cloud(seed)
    cloud, offsets = PointCloud(points, weights), points - sites[:, None]
    lengths, depths = np.linalg.norm(offsets, axis=2), -offsets[..., 2]
    cases = [
        (cloud.radius_mean(sites, 40), lengths <= 40),
        (cloud.column_mean(sites, 30), (abs(offsets[..., :2]).max(axis=2) <= 15) & (depths >= 0)),
        (cloud.cone_mean(sites, 25), np.degrees(np.arccos(depths / lengths)) <= 25),
    ]
    for actual, inside in cases:
        assert 0 < inside.any(axis=1).sum() < len(sites)
        assert_allclose(actual, [weights[row].mean() if row.any() else np.nan for row in inside])


def test_block_model_means_include_boundary_points():
    grid = {"z": [-20.0, -10], "x": [0.0, 10, 20], "y": [0.0, 10]}
    grades = xr.DataArray(np.arange(12.0).reshape(2, 3, 2), grid)
    cloud = PointCloud.from_blocks(grades.where(grades != 0))
    sites = pd.DataFrame({"y": [9, 1, 500], "x": [12, 1, 0], "z": 0})
    assert_allclose(cloud.column_mean(sites, 10, empty=-1), [(3 + 9) / 2, 6, -1])
    assert_allclose(cloud.cone_mean([20, 10, -10], 45), np.mean([11, 5, 4, 3]))


def test_radius_mean_custom_values_and_axes():
    blocks = pd.DataFrame({"e": [0, 1, 9], "n": 0, "mass": [1, 3, 0], "gold": [2, 4, 100]})
    cloud = PointCloud(blocks, "mass", axes=["e", "n"])
    assert_allclose(cloud.centre, [0.75, 0])
    assert_allclose(cloud.radius_mean(blocks, 2, values="gold"), [3, 3, 100])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PointCloud(np.eye(3), [1, -1, 1]), "negative"),
        (lambda: PointCloud(np.eye(3), [1, np.nan, 1]), "position 1"),
        (lambda: PointCloud(np.eye(3), [0, 0, 0]).centre, "Every weight"),
        (lambda: PointCloud(np.eye(3)).distance([[0, 0]]), "3 coordinates"),
        (lambda: PointCloud(np.eye(3)).distance([0, 0, 0], "mahalanobis"), "plane"),
        (lambda: PointCloud(np.eye(3)).cone_mean([0, 0, 0], 90), "under 90"),
        (lambda: PointCloud(np.eye(3)).radius_mean([0, 0, 0], -1), "positive"),
        (lambda: PointCloud(np.eye(2)).column_mean([0, 0], 1), "vertical axis"),
        (lambda: PointCloud(pd.DataFrame({"x": [1], "north": 1})), "'y'"),
    ],
)
def test_point_cloud_rejects_invalid_input(call, message):
    with pytest.raises(PosterityError, match=message):
        call()


def test_coordinates_and_weights_align_by_label():
    points = pd.DataFrame({"x": [0.0, 4.0], "y": [0.0, 0.0], "z": [-1.0, -1.0]})
    cloud = PointCloud(points, pd.Series([3.0, 1.0], [1, 0]))
    assert cloud.centre.tolist() == [3, 0, -1]
    site = {"z": 2.0, "y": 4.0, "x": 3.0}
    for labelled_site in (
        site,
        pd.Series(site),
        pa.table({name: [value] for name, value in site.items()}),
    ):
        assert cloud.distance(labelled_site).tolist() == [5]
