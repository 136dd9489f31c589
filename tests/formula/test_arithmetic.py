import re

import numpy as np
import pandas as pd
import pytest

import posterity as po

TABLE = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20, 3)), columns=["x", "z", "y"])
TABLE["g"] = ["a^2", "b"] * 10


@pytest.mark.parametrize(
    ("terms", "expression"),
    [
        ("x + x^2", "x^2"),
        ("x + x ** 2", "x ** 2"),
        ("log(abs(x))^2", "log(abs(x))^2"),
        ("x + x:x", "x:x"),
        ("x * x", "x * x"),
        ("(x - 2010)", "x - 2010"),
        ("x - 1.5", "x - 1.5"),
        ("x - z", "x - z"),
        ("rw1(x^2)", "x^2"),
        ("x + (x^2 | g)", "x^2"),
    ],
)
def test_term_arithmetic_rejected(terms, expression):
    with pytest.raises(
        po.PosterityError, match=re.escape(f"write I({expression})".replace("^", "**"))
    ):
        po.model(f"y ~ {terms}", TABLE)


@pytest.mark.parametrize(
    ("terms", "column_count"),
    [
        ("(x + z)^2", 4),
        ("x - 1", 1),
        (". - z", 3),
        ("x * z - z", 3),
        ("I(x^2) + I((x - 5) * x) + log(x - 0.5)", 4),
        ("C(g, Treatment('a^2')) + offset(x - z)", 2),
    ],
)
def test_term_operators_accepted(terms, column_count):
    assert len(po.model(f"y ~ {terms}", TABLE).design.encoder.labels) == column_count
