import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import posterity as po
from posterity.workflows.dispersion import describe_overdispersion

FORMULAS = {"poisson": "y ~ x + offset(log(n))", "binomial": "y | trials(n) ~ x"}


def simulate_counts(family, rng, row_count=200, noise_sd=0.0, intercept=-1.0, slope=0.5):
    x, n = rng.normal(size=row_count), rng.integers(1, 60, row_count)
    predictor = intercept + slope * x + noise_sd * rng.normal(size=row_count)
    is_poisson = family == "poisson"
    y = rng.poisson(n * np.exp(predictor)) if is_poisson else rng.binomial(n, expit(predictor))
    return pd.DataFrame({"x": x, "n": n, "y": y, "id": np.arange(row_count)})


def fit_counts(family, rows, terms="", **options):
    return po.fit(po.model(FORMULAS[family] + terms, rows, family=family, **options), seed=1)


def parse_variance_ratio(fit):
    (message,) = fit.model_warnings
    return float(re.search(r"about (\S+) times", message)[1])


@pytest.mark.parametrize("family", FORMULAS)
def test_overdispersion_shown_once_with_ok_verdict(family, tmp_path):
    fit = fit_counts(family, simulate_counts(family, np.random.default_rng(0), noise_sd=0.7))
    assert fit.verdict.ok
    assert "model_warnings" not in vars(fit)
    po.report(fit, tmp_path / "fit.html")
    for output in (str(fit), fit._repr_html_(), (tmp_path / "fit.html").read_text()):
        assert output.count("Overdispersion") == 1


@pytest.mark.parametrize("row_count", [2000, 20_000])
def test_variance_ratio_with_and_without_weights(row_count):
    y = np.random.default_rng(0).negative_binomial(20 / 39, 1 / 40, row_count)
    rows = pd.DataFrame({"y": y})
    frequencies = rows.value_counts().reset_index()
    for data, weights in ((rows, None), (frequencies, "count")):
        fit = po.fit(po.model("y ~ 1", data, family="poisson", weights=weights), seed=1)
        # From 4,000 sampled rows of kurtosis 15, the ratio has a relative error of 6%.
        assert parse_variance_ratio(fit) == pytest.approx(y.var() / y.mean(), rel=0.2)


def test_suggested_remedies_remove_the_warning():
    rng = np.random.default_rng(1)
    counts = simulate_counts("poisson", rng, 60, noise_sd=0.7)
    model = po.model(FORMULAS["poisson"], counts, family="negative_binomial")
    assert po.fit(model, seed=1).model_warnings == ()
    successes = simulate_counts("binomial", rng, 60, noise_sd=0.7)
    assert fit_counts("binomial", successes).model_warnings
    assert fit_counts("binomial", successes, " + (1 | id)").model_warnings == ()


@pytest.mark.parametrize("family", FORMULAS)
@pytest.mark.parametrize(
    ("row_count", "intercept", "slope"), [(8, -1, 0.5), (300, -7, 0.5), (100, -6, 3)]
)
def test_overdispersion_false_positive_rate(family, row_count, intercept, slope):
    """The true parameters replace the draws, which gives the test its largest variance."""
    rng = np.random.default_rng(0)
    rows = simulate_counts(family, rng, row_count, intercept=intercept, slope=slope)
    model = po.model(FORMULAS[family], rows, family=family)
    values = {"beta": np.array([[intercept], [slope]], float)}
    fitted = model.design.fitted
    mean = model.family.mean(fitted.matrix @ values["beta"][:, 0] + fitted.offset, fitted.trials)
    responses = (
        model.family.sample_response(rng, mean, {}, False, fitted.trials) for _ in range(300)
    )
    messages = [describe_overdispersion(model.with_response(y), values, 0) for y in responses]
    assert sum(map(bool, messages)) <= 3


def test_single_trials_are_never_overdispersed():
    rows = pd.DataFrame({"x": np.linspace(-2, 2, 100), "n": 1, "y": [0, 1] * 50})
    assert fit_counts("binomial", rows, priors={"x": po.Normal(5, 0.01)}).model_warnings == ()


def test_prior_conflicts_are_printed(monkeypatch):
    fit = po.fit(po.model("dist ~ speed", "data/cars.csv"), seed=1)
    monkeypatch.setattr(type(fit.model), "describe_prior_conflicts", lambda *_: ("A conflict.",))
    assert str(fit).endswith("Warning: A conflict.")
    assert fit._repr_html_().count("A conflict.") == 1
