import tracemalloc

import numpy as np
import pandas as pd
import pytest

import posterity as po

ROWS = pd.DataFrame({"y": np.sin(np.arange(3000)), "x": np.arange(3000.0)})
ROWS = ROWS.assign(a=ROWS.x % 1000, b=ROWS.x // 3, t=ROWS.x.where(ROWS.x > 0, -1e10))


def build_conjugate_model():
    return po.model("y ~ x", ROWS, priors=po.Jeffreys())


@pytest.mark.parametrize(
    ("operation", "limit"),
    [
        (lambda: po.model("y ~ C(a):C(b)", ROWS), "5,000"),
        (lambda: po.model("y ~ bs(x, df=900):bs(a, df=900)", ROWS), "5,000"),
        (lambda: po.model("y ~ rw1(1)", ROWS, time="t"), "2,000,000"),
        (lambda: po.fit(build_conjugate_model(), draws=10**9), "250,000,000"),
        (lambda: po.fit(build_conjugate_model(), draws=25_000, seed=1).simulate(), "250,000,000"),
    ],
    ids=["levels", "bases", "steps", "draws", "simulations"],
)
def test_size_limit_raises_before_allocation(operation, limit):
    build_conjugate_model()  # so that imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(po.PosterityError, match=limit):
            operation()
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
