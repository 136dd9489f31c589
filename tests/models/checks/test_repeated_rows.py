"""Exactly repeated rows make the posterior of sigma improper under latent terms."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from tests.support import load_table


@pytest.fixture(scope="module")
def nile():
    return load_table("nile").assign(x=np.random.default_rng(0).normal(size=100))


def fit_flow(terms, data, **options):
    time = "year" if "rw" in terms else None
    return po.fit(po.model(f"flow ~ {terms}", data, time=time, **options), seed=1)


@pytest.mark.parametrize(
    ("terms", "family"),
    [
        ("rw1(1)", "gaussian"),
        ("rw2(1) + x", "gaussian"),
        ("rw1(1) + rw1(x)", "gaussian"),
        ("rw1(1)", "student_t"),
        ("gp(year) + x", "gaussian"),
    ],
)
def test_repeated_rows_error_lists_rows(nile, terms, family):
    data = pd.concat([nile, nile[-3:]], ignore_index=True)
    with pytest.raises(po.PosterityError, match=r"rows 97, 98, 99, 100, 101, 102 .* no posterior"):
        fit_flow(terms, data, family=family)


def test_update_rejects_duplicate_batch(nile):
    updated = po.update(fit_flow("rw1(1)", nile[:97]), nile[97:])
    with pytest.raises(po.PosterityError, match=r"rows 97, 98, 99.* added twice"):
        po.update(updated, nile[97:])


def test_repeated_rows_rejected_when_coefficient_absorbs_difference(nile):
    changed = nile[:1].assign(x=5.0, flow=900)
    with pytest.raises(po.PosterityError, match="no posterior"):
        fit_flow("rw1(1) + x", pd.concat([nile, changed, nile[-3:]], ignore_index=True))
    assert fit_flow("rw1(1) + x", pd.concat([nile, changed], ignore_index=True)).verdict.ok


def test_repeated_rows_student_t_discounts_outlier(nile):
    data = pd.concat([nile, nile[-10:], nile[:1].assign(flow=900)], ignore_index=True)
    with pytest.raises(po.PosterityError, match="rows 90, 91"):
        fit_flow("rw1(1)", data, family="student_t", priors={"nu": 4})
    assert fit_flow("rw1(1)", data).verdict.ok


@pytest.mark.parametrize(
    "options",
    [
        {"priors": {"sigma": 120}},
        {"priors": {"sigma": po.InverseGamma(3, 300)}},
        {"priors": {"sigma": po.Gamma(8, 0.06)}},
        {"priors": {"sigma_rw": 0}},
        {"family": "negative_binomial"},
    ],
)
def test_repeated_rows_accepted_with_proper_posterior(nile, options):
    data = pd.concat([nile, nile[-3:]], ignore_index=True)
    assert fit_flow("rw1(1)", data, **options).verdict.ok


def test_repeated_rows_rejected_under_varying_slopes(nile):
    pairs = nile.assign(group=nile.index // 2, count=2)
    with pytest.raises(po.PosterityError, match="repeat a group"):
        fit_flow("x + (1 + x | group)", pd.concat([pairs, pairs], ignore_index=True))
    with pytest.raises(po.PosterityError, match="repeat a group"):
        fit_flow("x + (1 + x | group)", pairs, weights="count")


def test_repeated_rows_with_zero_loadings(nile):
    data = nile.assign(x=(nile.index % 10 > 0) * 1.0)
    assert fit_flow("rw1(x)", pd.concat([data, data[-3:]], ignore_index=True)).verdict.ok
    with pytest.raises(po.PosterityError, match="predictors are 0 in rows 0, 10"):
        fit_flow("0 + rw1(x)", data.assign(flow=data["flow"] * data["x"]))
