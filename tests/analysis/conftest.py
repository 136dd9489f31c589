import pytest

import posterity as po
from tests.support import load_table

NIG = po.NIG(0, 100, 3, 100)


@pytest.fixture(scope="package")
def cars():
    return load_table("cars")


@pytest.fixture(scope="package")
def nig_fit(cars):
    return po.fit(po.model("speed ~ dist", cars, priors=NIG), seed=1)


@pytest.fixture(scope="package")
def nig_null_fit(cars):
    return po.fit(po.model("speed ~ 1", cars, priors=NIG), seed=1)


@pytest.fixture(scope="package")
def linear_fit(cars):
    return po.fit(po.model("speed ~ dist", cars), seed=1)


@pytest.fixture(scope="package")
def intercept_only_fit(cars):
    return po.fit(po.model("speed ~ 1", cars), seed=1)


@pytest.fixture(scope="package")
def logistic_fit():
    priors = {"coefficients": po.Laplace(0, 100)}
    return po.fit(
        po.model("vs ~ mpg", load_table("mtcars"), family="bernoulli", priors=priors), seed=1
    )


@pytest.fixture(scope="package")
def unconverged_fit(logistic_fit):
    with pytest.warns(po.PosterityWarning):
        return po.fit(logistic_fit.model, draws=50, seed=1)


@pytest.fixture(scope="package")
def walk_fit():
    return po.fit(po.model("flow ~ rw1(1)", load_table("nile").head(40), time="year"), seed=1)
