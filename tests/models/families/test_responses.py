"""Validation of responses, offsets and weights before sampling."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from tests.models.cases import compute_moments
from tests.support import MAX_Z_SCORE, compute_z_score, load_table

FLAT = {"coefficients": po.Flat()}


def build_table(y, **columns):
    return pd.DataFrame({"y": y, "x": np.arange(len(y)) - 1.5} | columns)


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        (
            "y ~ x",
            build_table([2.5, 0.4, 1.9]),
            {"family": "poisson"},
            "whole number.*rows 0, 1, 2",
        ),
        ("y ~ x", build_table([1, -1, 2]), {"family": "negative_binomial"}, "-1 in row 1"),
        ("y ~ x", build_table([1, 0, 2]), {"family": "gamma"}, "above 0.*row 1"),
        ("y ~ x", build_table([0.2, 0.5, 1]), {"family": "beta"}, "between 0 and 1.*row 2"),
        ("y ~ x", build_table([0.2, np.inf, 1]), {"family": "student_t"}, "infinite.*row 1"),
        ("y | trials(5) ~ x", build_table([6, 1, 2]), {"family": "binomial"}, "6 in row 0"),
        ("y | trials(5) ~ x", build_table([0.2, 1, 2]), {"family": "binomial"}, "not their share"),
        (
            "y | trials(n) ~ x",
            build_table([1, 1], n=[2, 2.5]),
            {"family": "binomial"},
            "Trials.*row 1",
        ),
        ("y ~ x", build_table([1, 0]), {"family": "binomial"}, r"trials\(n\)"),
        ("y | trials(5) ~ x", build_table([1, 0]), {"family": "poisson"}, "family='binomial'"),
        ("cbind(y, x) ~ 1", build_table([1, 0]), {"family": "binomial"}, r"successes \| trials"),
        (
            "y ~ offset(log(t))",
            build_table([1, 0], t=[1, 0]),
            {"family": "poisson"},
            r"log\(t\).*row 1",
        ),
        ("y ~ x", build_table([1, 0]), {"family": "poisson", "link": "probit"}, "Choose from: log"),
        ("y ~ x", build_table([1, 0]), {"family": "poisson", "event": 1}, "event applies only"),
        ("y ~ x", build_table(["no", "yes", "maybe"]), {"family": "bernoulli"}, "has 3"),
        ("y ~ x", build_table(["no", "yes", "Yes"]), {"family": "bernoulli"}, "Spell each one way"),
        ("y ~ x", build_table([1, 2, 1]), {"family": "bernoulli"}, "which class is the event"),
        ("y ~ x", build_table(["no", "yes", "no"]), {"family": "poisson"}, "family='bernoulli'"),
        ("y ~ x", build_table([1, 2], w=[0.5, 1]), {"weights": "w"}, "row 0.*frequency weights"),
        ("y ~ x", build_table([1, 2], w=[1, -1]), {"weights": "w"}, "row 1"),
        ("y ~ x", build_table([1, 2], w=[0, 0]), {"weights": "w"}, "Every weight is 0"),
        ("y ~ x", build_table([1, 2], w=[1, None]), {"weights": "w"}, "missing: 'w'"),
        ("y ~ x", build_table([1, 2]), {"weights": [1, 2]}, "name of a column"),
        ("y ~ rw1(1)", build_table([1, 2], w=1), {"weights": "w"}, "does not take weights"),
        (
            "y ~ scale(x)",
            build_table([1, 2, 3, 5], x=[np.nan, 1, 2, 3]),
            {},
            "missing: 'x' in row 0",
        ),
        ("y ~ scale(x)", build_table([1, 2, 3, 5], x=[np.inf, 1, 2, 3]), {}, "infinite.*row 0"),
        ("y ~ log(x)", build_table([1, 2, 3, 5], x=[-1, 1, 2, 3]), {}, r"log\(x\).*row 0"),
        ("y ~ x", build_table([0] * 17 + [1, -2, 3]), {"family": "student_t"}, "17 of 20"),
        ("y ~ x", build_table([2.0] * 6), {"family": "gamma"}, "phi"),
        ("y ~ x", build_table([1e14, 2e14, 5, 0]), {"family": "poisson"}, "rounding.*gamma"),
        (
            "y ~ x",
            build_table([1e14, 2e14, 5, 0]),
            {"family": "negative_binomial"},
            "rounding.*gamma",
        ),
    ],
)
def test_model_rejects_invalid_data(formula, data, options, message):
    with pytest.raises(po.PosterityError, match=message):
        po.model(formula, data, **options)


def test_poisson_accepts_integral_floats_and_ignores_unused_columns():
    data = build_table([2.0, 0.1 * 3 * 10, 0.0], unused=np.nan)
    assert po.model("y ~ x", data, family="poisson").response.tolist() == [2, 3, 0]


@pytest.mark.parametrize(
    ("y", "event", "expected_label"),
    [(["no", "yes"], None, "yes"), ([False, True], None, "True"), ([1, 2], 2, "2")],
)
def test_model_repr_shows_event(y, event, expected_label):
    model = po.model("y ~ 1", build_table(y), family="bernoulli", event=event)
    assert model.response.tolist() == [0, 1]
    assert f"y = {expected_label}" in repr(model)


def test_event_is_independent_of_observed_classes():
    model = po.model("y ~ 1", build_table([0, 0, 0]), family="bernoulli")
    assert model.refit(build_table([1, 0])).response.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("response", "y", "options"),
    [
        ("y", [0, 1, 0, 1, 0, 0], {"family": "bernoulli"}),
        ("y", [0, 1, 0, 1, 1, 1], {"family": "bernoulli", "link": "probit"}),
        ("y | trials(4)", [1, 3, 2, 2, 4, 4], {"family": "binomial"}),
        ("y", [1, 3, 0, 2, 0, 0], {"family": "poisson"}),
        ("y", [1, 3, 0, 2, 0, 0], {"family": "negative_binomial"}),
    ],
)
def test_separation_detects_level_with_one_outcome(response, y, options):
    data, formula = build_table(y, g=list("aabbcc")), f"{response} ~ g"
    (note,) = po.model(formula, data, **options).notes
    assert "by g[T.c] (separation)" in note
    assert "prior sets its size" in note
    with pytest.raises(po.PosterityError, match=r"g\[T.c\].*no posterior"):
        po.model(formula, data, priors=FLAT, **options)
    data.loc[5, "y"] = 0 if y[5] else 1
    assert not po.model(formula, data, priors=FLAT, **options).notes


def test_separation_ignores_rows_with_zero_trials_or_weight():
    data = build_table([0, 0, 1, 1, 0], n=[1, 1, 1, 1, 0])
    assert po.model("y | trials(n) ~ x", data, family="binomial").notes
    assert po.model("y ~ x", data, family="bernoulli", weights="n").notes
    assert not po.model("y ~ x", data, family="bernoulli").notes


@pytest.mark.parametrize("priors", [po.NIG(0, 10, 2, 1), po.Jeffreys()])
def test_frequency_weights_and_offsets_are_exact_under_conjugate_priors(priors):
    data = build_table([0, 10, 4, 7, 99], w=[9, 1, 3, 2, 0], o=[1, 0, 2, 5, 0])
    expanded = data.loc[data.index.repeat(data.w)]
    weighted = po.model("y ~ scale(x) + offset(o)", data, weights="w", priors=priors)
    unweighted = po.model("I(y - o) ~ scale(x)", expanded, priors=priors)
    assert weighted.exact().summary().to_numpy() == pytest.approx(unweighted.exact().summary())
    assert "15 observations by the frequency weights w; 1 of weight 0" in repr(weighted)
    assert po.compare_exact(po.fit(weighted, sampler="independence", seed=1)).ok


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial", "gamma"])
def test_weighted_default_priors_match_expanded_rows(family):
    data = build_table([1, 10, 4, 7, 3], w=[9, 1, 3, 2, 1])
    unweighted = po.model("y ~ x", data.loc[data.index.repeat(data.w)], family=family)
    assert po.model("y ~ . ", data, family=family, weights="w").priors == unweighted.priors


def test_intercept_prior_applies_to_uncentered_intercept():
    cars, priors = load_table("mtcars"), {"coefficients": po.Laplace(0, 1)}
    fit = po.fit(po.model("vs ~ mpg", cars, family="bernoulli", priors=priors), seed=1)
    a, b = np.meshgrid(np.linspace(-16, 4, 301), np.linspace(-0.3, 0.9, 301))
    log_densities = -np.abs(a) - np.abs(b)
    for vs, mpg in zip(cars.vs, cars.mpg, strict=True):
        log_densities -= np.logaddexp(0, (1 - 2 * vs) * (a + b * mpg))
    assert (
        compute_z_score(fit.chains["Intercept"], compute_moments(log_densities, a)[0]) < MAX_Z_SCORE
    )
    centered = log_densities + np.abs(a) - np.abs(a + b * cars.mpg.mean())
    assert compute_z_score(fit.chains["Intercept"], compute_moments(centered, a)[0]) > MAX_Z_SCORE
