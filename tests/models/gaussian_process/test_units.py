"""A gp term rejects columns in different units, and accepts an elongated region."""

import numpy as np
import pandas as pd
import pytest

import posterity as po


def simulate_map(b_range, function, row_count=200):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 1, row_count), rng.uniform(0, b_range, row_count)
    return pd.DataFrame({"a": a, "b": b, "y": function(a, b) + rng.normal(0, 0.2, row_count)})


@pytest.mark.parametrize(
    ("b_range", "function", "row_count"),
    [
        (10_000, lambda a, b: 3 * np.sin(6 * a), 200),
        (10_000, lambda a, b: np.sin(b / 2000), 200),
        (10_000, lambda a, b: 3 * np.sin(6 * a), 3000),
        (200, lambda a, b: np.sin(6 * a) + np.sin(b / 40), 200),
        (1e-3, lambda a, b: np.sin(6000 * b), 60),
    ],
)
def test_different_units_raise(b_range, function, row_count):
    with pytest.raises(po.PosterityError, match=r"different units.*gp\(scale\(a\), scale\(b\)\)"):
        po.model("y ~ gp(a, b)", simulate_map(b_range, function, row_count))


def test_both_remedies_are_accepted(tmp_path):
    data = simulate_map(10_000, lambda a, b: 3 * np.sin(6 * a))
    fit = po.fit(po.model("y ~ gp(scale(a), scale(b))", data), seed=1)
    assert fit.chains["sigma"].mean() == pytest.approx(0.2, abs=0.03)
    fit.save(tmp_path / "fit.nc")
    alone = po.load(tmp_path / "fit.nc").predict(data[:1])["mean"].item()
    assert alone == pytest.approx(fit.predict(data)["mean"][0])
    po.model("y ~ gp(a, b)", data, priors={"lengthscale": po.InverseGamma(3, 1000)})


@pytest.mark.parametrize(
    ("b_range", "function"),
    [
        (20, lambda a, b: np.sin(b / 2) + np.cos(5 * a)),
        (50, lambda a, b: np.sin(b / 5) + 0.3 * a),
        (100, lambda a, b: np.sin(b / 2) * np.cos(a / 2)),
        (500, lambda a, b: np.sin((a + b) / 50)),
        (500, lambda a, b: 0 * a),
    ],
)
def test_elongated_maps_are_accepted(b_range, function):
    po.model("y ~ gp(a, b)", simulate_map(b_range, function))


def test_distant_clusters_are_accepted():
    data = simulate_map(1, lambda a, b: np.sin(6 * a) * np.sin(6 * b))
    po.model("y ~ gp(a, b)", data.assign(b=data["b"] + 5000 * (data.index % 2)))
