"""A Boolean column or a condition gives the model of the same column written no and yes."""

import numpy as np
import pandas as pd
import pytest

import posterity as po


def make_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["y", "x", "z"])
    return table.assign(
        t=table["z"] > 0, g=list("abc") * 20, word=np.where(table.z > 0, "yes", "no")
    )


@pytest.mark.parametrize(
    ("factor", "dtype"),
    [*(("t", dtype) for dtype in (bool, "boolean", object, "bool[pyarrow]")), ("I(z > 0)", bool)],
)
@pytest.mark.parametrize(
    "terms",
    ["{}", "x:{}", "0 + {}", "x * {}", "g:{}", "{} / x", "x + (0 + {} | g)", "0 + rw1(0 + {})"],
)
def test_boolean_design_matches_text_factor(terms, factor, dtype):
    table = make_table().astype({"t": dtype})
    actual, expected = (po.model(f"y ~ {terms.format(name)}", table) for name in (factor, "word"))
    for new in (None, table[:1]):
        rows, expected_rows = actual.design.rows(new), expected.design.rows(new)
        assert np.array_equal(rows.matrix, expected_rows.matrix)
        assert np.array_equal(rows.specials, expected_rows.specials)


@pytest.mark.parametrize(
    ("terms", "labels"),
    [
        ("x * t", ("Intercept", "x", "t", "x:t")),
        ("0 + t", ("t[False]", "t[True]")),
        ("x:t", ("Intercept", "x:t[False]", "x:t[True]")),
        ("0 + I(t)", ("I(t)",)),
    ],
)
def test_boolean_labels(terms, labels):
    assert po.model(f"y ~ {terms}", make_table()).design.encoder.labels == labels


def test_boolean_walk_with_fixed_intercept_rejected():
    with pytest.raises(po.PosterityError, match="every level"):
        po.model("y ~ rw1(0 + t)", make_table())


def test_boolean_group_means_after_load(tmp_path):
    table = make_table().assign(y=lambda rows: rows["y"] + 50 + 5 * rows["t"])
    po.fit(po.model("y ~ 0 + t", table, priors=po.Jeffreys()), seed=1).save(tmp_path / "fit.nc")
    fit, means = po.load(tmp_path / "fit.nc"), table.groupby("t")["y"].mean().to_numpy()
    for values in ([False, True], [0, 1]):
        assert np.allclose(fit.predict({"t": values})["mean"], means, atol=0.05)
    assert po.marginal_effects(fit)["mean"].item() == pytest.approx(means[1] - means[0], abs=0.05)
