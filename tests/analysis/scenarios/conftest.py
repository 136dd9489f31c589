import warnings

import numpy as np
import pandas as pd
import pytest

import posterity as po


@pytest.fixture(autouse=True)
def _ignore_dominant_weight_warning():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The scenario .* of the weight", po.PosterityWarning)
        yield


@pytest.fixture(scope="session")
def survey():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal([5, -20], [1, 3], (60, 2)), columns=["a", "b"])
    mean = 1 + 0.8 * table["a"] + 0.2 * table["b"]
    return table.assign(
        y=mean + rng.normal(0, 0.3, 60),
        metal=np.exp(2 - mean + rng.normal(0, 0.5, 60)),
        count=rng.poisson(np.exp(mean)),
    )


@pytest.fixture(scope="session")
def bodies(survey):
    rng, true = np.random.default_rng(1), survey[["a", "b"]]
    noise_sds = {"true": 0, "near": 0.03, "off": 0.3, "poor": 3}
    return {name: true + rng.normal(0, sd, true.shape) for name, sd in noise_sds.items()}


@pytest.fixture(scope="session")
def fit(survey):
    return po.fit(po.model("y ~ a + b", survey, priors=po.NIG(0, 100, 3, 1)), seed=1)
