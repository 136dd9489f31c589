"""Plots of chains and posteriors show the right numbers, for any draws."""

import runpy
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from matplotlib.figure import Figure

import posterity as po
from posterity.analysis.checking.contours import compute_density_surfaces
from posterity.diagnostics import shapes
from tests.diagnostics.synthetic_chains import as_table, autoregressive
from tests.support import ROOT, load_table

PER_PARAMETER = [
    *("trace", "rank", "density", "running_mean", "last_part", "autocorrelation", "ess_growth"),
    *("histogram", "posterior"),
]
TOGETHER = ["forest", "areas", "cross_correlation"]
VALUES = autoregressive(np.random.default_rng(0), 0.6, (2, 4, 2000))
DRAWS = as_table(VALUES, ["a", "$b^$"])


@cache
def cars():
    return po.fit(
        po.model("speed ~ dist", load_table("cars"), priors=po.NIG(0, 100, 3, 100)), seed=1
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*PER_PARAMETER, *TOGETHER, "pairs"])
def test_plots_accept_invalid_draws_and_special_characters(name):
    values = VALUES[[0, 1, 1]][..., :60].copy()
    values[0], values[1, 0, 3], values[1, 1] = 1.0, np.nan, 0.5
    figure = getattr(po.plots, name)(as_table(values, ["_still", "$b^$", "x" * 200]))
    figure.draw_without_rendering()
    texts = [text.get_text() for text in figure.findobj(lambda x: hasattr(x, "get_text"))]
    assert r"\$b^\$" in texts


@pytest.mark.parametrize("name", [*PER_PARAMETER, *TOGETHER, "prior_posterior"])
def test_single_panel_plot_uses_given_axes(name):
    panel = Figure().subplots()
    assert getattr(po.plots, name)(cars(), "dist", ax=panel) is panel.figure
    assert panel.has_data()


def curves(name, *arguments, **options):
    return [
        line.get_ydata() for line in getattr(po.plots, name)(*arguments, **options).axes[0].lines
    ]


def test_plotted_curves_match_statistics():
    np.testing.assert_array_equal(curves("trace", DRAWS), VALUES[0])
    assert curves("running_mean", DRAWS)[2][9] == pytest.approx(VALUES[0, 2, :10].mean())
    lagged = np.mean(curves("autocorrelation", DRAWS, lags=3), axis=0)
    np.testing.assert_allclose(lagged, 0.6 ** np.arange(4), atol=0.05)
    sizes = [curve[-1] for curve in curves("ess_growth", DRAWS)[:2]]
    np.testing.assert_allclose(
        sizes, po.diagnose(DRAWS).statistics.loc["a", ["ess_bulk", "ess_tail"]]
    )
    assert len(curves("ess_growth", as_table(np.ones((1, 4, 500))))) == 1
    np.testing.assert_array_equal(curves("trace", cars(), "deviance"), cars().deviance())
    matrix = po.plots.cross_correlation(cars()).axes[0].images[0].get_array()
    np.testing.assert_allclose(matrix, cars().draws().corr())


@pytest.mark.parametrize("interval", ["hdi", "eti"])
def test_forest_matches_summary_intervals(interval):
    counts = as_table(np.random.default_rng(0).poisson([[[2]], [[9]]], (2, 4, 500)))
    lines = po.plots.forest(counts, prob=0.9, interval=interval).axes[0].lines[:2]
    limits = po.diagnose(counts).summary(0.9, interval)[["lower", "upper"]]
    np.testing.assert_allclose([line.get_xdata() for line in lines], limits)
    assert [line.get_ydata()[0] for line in lines] == [0, 1]


def test_rank_band_excludes_only_shifted_chain():
    def compute_max_deviation(values):
        return np.abs(curves("rank", as_table(values))).max(axis=1)

    band = shapes.compute_rank_envelope(4, 400)[1].max()
    assert (compute_max_deviation(VALUES) < band).all()
    assert (compute_max_deviation((VALUES > 1).astype(float)) < band).all()
    assert list(compute_max_deviation(VALUES + 0.8 * (np.arange(4) == 1)[:, None]) > band) == [
        0,
        1,
        0,
        0,
    ]


@pytest.mark.parametrize("name", [*PER_PARAMETER, *TOGETHER])
def test_single_draw_named_warmup_plots_without_pyplot(name):
    getattr(po.plots, name)(as_table(VALUES[:1, :, :1], ["warmup"]))
    assert not plt.get_fignums()


@pytest.mark.parametrize("name", ["rank", "autocorrelation", "ess_growth"])
def test_constant_draws_are_labelled(name):
    panel = getattr(po.plots, name)(as_table(np.full((1, 4, 100), 0.1))).axes[0]
    assert [text.get_text() for text in panel.texts] == ["constant"]


def test_extreme_units_and_lags_are_bounded():
    counts, edges = shapes.compute_histogram(1e15 * VALUES[0], (-9e15, 9e15))
    assert counts @ np.diff(edges) == pytest.approx(1)
    assert len(curves("autocorrelation", DRAWS, lags=10**12)[0]) == 2000


def test_trace_plots_warmup_before_draw_zero():
    fit = po.fit(cars().model, sampler="gibbs", tune=20, keep_warmup=True, seed=1)
    line = po.plots.trace(fit, "dist").axes[0].lines[0]
    assert line.get_xdata()[0] == -20
    np.testing.assert_array_equal(line.get_ydata()[:20], fit.warmup["dist"][0])
    assert len(curves("trace", fit, warmup=False)[0]) == 1000
    with pytest.raises(po.PosterityError, match="keep_warmup=True"):
        po.plots.trace(cars(), warmup=True)


def logistic():
    return po.fit(po.model("vs ~ mpg", load_table("mtcars"), family="bernoulli"), seed=1)


def with_a_scale():
    return po.fit(po.model("speed ~ 1", load_table("cars")[::8]), seed=1)


def known_noise():
    priors = {"coefficients": po.Normal(0, 3), "sigma": 3}
    return po.fit(po.model("speed ~ dist", load_table("cars"), priors=priors), seed=1)


def own_model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sd"), observed=[0.1, 0.5, 1.2, 2.0, 0.7])
    return po.fit(model, seed=1)


@pytest.mark.parametrize(
    ("make", "labels", "source"),
    [
        (cars, ["dist", "Intercept"], "exact"),
        (cars, ["dist", "sigma2"], "exact"),
        (cars, ["sigma", "Intercept"], "exact"),
        (known_noise, ["Intercept", "dist"], "exact"),
        (logistic, ["mpg", "Intercept"], "on a grid"),
        (with_a_scale, ["Intercept", "sigma"], "on a grid"),
        (own_model, ["sd", "mu"], "on a grid"),
    ],
)
def test_exact_contours_enclose_stated_mass(make, labels, source):
    from scipy.spatial import KDTree

    fit = make()
    draws = fit.draws()[labels].to_numpy()
    _, true = compute_density_surfaces(draws, labels, fit)
    whiten = np.linalg.inv(np.linalg.cholesky(np.cov(draws.T))).T
    nearest = KDTree(true.points.reshape(-1, 2) @ whiten).query(draws @ whiten)[1]
    assert true.name == source
    for prob in (0.5, 0.95):
        error = np.sqrt(prob * (1 - prob) / fit.summary()["ess_bulk"].min())
        assert (true.enclosed_mass.flat[nearest] <= prob).mean() == pytest.approx(
            prob, abs=4 * error
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: po.plots.contours(cars(), "sigma", "sigma2"), "one quantity twice"),
        (lambda: po.plots.contours(cars(), "dist", "dist"), "two different"),
        (lambda: po.plots.contours(cars(), probs=[]), "at least one"),
        (lambda: po.plots.trace(cars(), [["dist"]]), "Unknown parameter"),
        (lambda: po.plots.trace(cars(), "dist", ax=Figure().subplots(2)), "one matplotlib Axes"),
        (lambda: po.plots.trace(cars(), "dst"), "Did you mean 'dist'"),
        (lambda: po.plots.rank(cars(), ax=Figure().subplots()), "one panel"),
        (lambda: po.plots.trace(as_table(np.zeros((61, 1, 4)))), "from 1 to 60"),
        (lambda: po.plots.prior_posterior(DRAWS), "takes a fit"),
        (lambda: po.plots.trace(cars().model), "Draws must be a fit"),
    ],
)
def test_invalid_plot_arguments_name_cause(call, message):
    with pytest.raises(po.PosterityError, match=message):
        call()


@pytest.mark.slow
def test_gallery_script_writes_documented_images(tmp_path):
    runpy.run_path(str(ROOT / "docs" / "make_gallery.py"))["main"](tmp_path)
    made = {path.name for path in tmp_path.iterdir()}
    assert made == {path.name for path in (ROOT / "docs" / "gallery").iterdir()}


def test_rank_curves_use_all_draws():
    values = np.random.default_rng(0).normal(size=(1, 2, 9001)) + np.array([[0], [0.3]])
    along, differences = po.plots.rank(as_table(values)).axes[0].lines[0].get_data()
    below = np.searchsorted(np.sort(values[0, 0]), np.quantile(values, along)) / 9001
    assert differences.max() > 0.05
    np.testing.assert_allclose(differences, below - along, atol=0.002)
