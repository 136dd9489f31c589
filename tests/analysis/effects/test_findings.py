import re

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.analysis.effects.findings import describe_findings
from posterity.diagnostics.intervals import IntervalSpec
from tests.support import load_table


def fit_and_describe(formula, rows, **options):
    return describe_findings(po.fit(po.model(formula, rows, **options), seed=1), IntervalSpec())


@pytest.fixture(scope="module")
def rows():
    """Rows with so little noise that each estimate equals its true coefficient."""
    rng = np.random.default_rng(1)
    predictors = pd.DataFrame(
        {
            "price": rng.normal(5000, 2000, 400),
            "dose mg": rng.uniform(1, 9, 400),
            "arm": pd.Categorical(rng.choice(["drug", "placebo"], 400), ["placebo", "drug"]),
            "smokes": rng.random(400) < 0.5,
        }
    )
    y = (
        0.002 * predictors.price
        + 3 * np.log2(predictors["dose mg"])
        - 4 * (predictors.arm == "drug")
        + predictors.smokes
    )
    return predictors.assign(y=y + rng.normal(0, 0.01, 400))


def test_findings_use_column_units(rows):
    sentences = fit_and_describe(
        "y ~ price + log(`dose mg`) + arm + smokes", rows, priors=po.Jeffreys()
    )
    matches = [
        re.match(r"(.*) is associated with a change of (\S+) in the expected y", sentence)
        for sentence in sentences
    ]
    assert {match[1]: round(float(match[2].replace("−", "-")), 2) for match in matches} == {
        "Each increase of 1,000 in price": 2,
        "Each doubling of dose mg": 3,
        "arm = drug, against placebo,": -4,
        "smokes = 1, against 0,": 1,
    }
    assert sentences[2].endswith("The probability of a decrease is over 99%.")


@pytest.mark.parametrize("terms", ["price * arm", "price + I(price ** 2)", "poly(price, 2)"])
def test_findings_report_interacting_terms_as_coefficients(rows, terms):
    sentences = fit_and_describe(f"y ~ {terms}", rows, priors=po.Jeffreys())
    assert sentences
    assert all(sentence.startswith("The coefficient of") for sentence in sentences)


def test_odds_ratio_finding_names_event():
    counts = pd.DataFrame({"x": [0, 0, 1, 1], "y": ["ill", "well"] * 2})
    rows = counts.loc[counts.index.repeat([4000, 4000, 6000, 2000])]
    (sentence,) = fit_and_describe("y ~ x", rows, family="bernoulli", event="ill")
    ratio = re.match(
        r"x = 1, against 0, is associated with (\S+) times the odds of y = ill", sentence
    )
    assert float(ratio[1]) == pytest.approx(3, abs=0.02)


def test_findings_report_unclear_direction_and_omitted_count():
    sentences = fit_and_describe(
        "mpg ~ .", load_table("mtcars").select_dtypes("number"), priors=po.Jeffreys()
    )
    assert all("It could go either way" in sentence for sentence in sentences[:-1])
    assert sentences[-1] == "The summary below lists 4 more."


def test_log_response_finding_is_ratio(rows):
    rows = rows.assign(z=np.where(rows.smokes, 30, 20) * np.exp(rows.price / 1e7))
    (sentence,) = fit_and_describe("log(z) ~ smokes", rows, priors=po.Jeffreys())
    ratio = re.search(r"is associated with (\S+) times the median z", sentence)
    assert float(ratio[1]) == pytest.approx(1.5, abs=0.001)


def test_intercept_only_finding_uses_response_scale():
    (sentence,) = fit_and_describe("y ~ 1", {"y": [1] * 200 + [0] * 600}, family="bernoulli")
    probability = re.match(r"The probability that y = 1 is about (\S+)", sentence)
    assert float(probability[1]) == pytest.approx(0.25, abs=0.003)


def test_findings_are_empty_for_few_draws(rows):
    with pytest.warns(po.PosterityWarning):
        fit = po.fit(po.model("y ~ price", rows, priors=po.Jeffreys()), draws=5, seed=1)
    assert describe_findings(fit, IntervalSpec()) == []


def test_proportion_finding_names_parameter():
    (sentence,) = describe_findings(po.fit(po.proportion(250, 1000), seed=1), IntervalSpec())
    assert sentence.startswith("theta is about 0.2")
