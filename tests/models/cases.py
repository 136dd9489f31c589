"""SciPy reference distributions for each family, and data simulated from them."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr

INVERSE_LINKS = {"logit": expit, "probit": ndtr}
TRUE_PARAMETERS = {"sigma": 0.8, "nu": 4.0, "phi": 5.0}
CASES = [
    ("gaussian", "identity"),
    ("student_t", "identity"),
    ("bernoulli", "logit"),
    ("bernoulli", "probit"),
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("poisson", "log"),
    ("negative_binomial", "log"),
    ("gamma", "log"),
    ("beta", "logit"),
]


def build_distribution(family, link, eta, values, trials=None):
    sigma, nu, phi = (values.get(name) for name in TRUE_PARAMETERS)
    return {
        "gaussian": lambda: stats.norm(eta, sigma),
        "student_t": lambda: stats.t(nu, eta, sigma),
        "bernoulli": lambda: stats.bernoulli(INVERSE_LINKS[link](eta)),
        "binomial": lambda: stats.binom(trials, INVERSE_LINKS[link](eta)),
        "poisson": lambda: stats.poisson(np.exp(eta)),
        "negative_binomial": lambda: stats.nbinom(phi, phi / (phi + np.exp(eta))),
        "gamma": lambda: stats.gamma(phi, scale=np.exp(eta) / phi),
        "beta": lambda: stats.beta(phi * expit(eta), phi * expit(-eta)),
    }[family]()


def compute_log_density(frozen, y):
    return frozen.logpmf(y) if hasattr(frozen.dist, "pmf") else frozen.logpdf(y)


def simulate_table(family, link, row_count, seed=0):
    """Simulate y with predictor 0.3 + 0.5 x + o, trials n and frequency weights w."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "o": rng.normal(0, 0.3, row_count),
            "n": rng.integers(1, 12, row_count),
            "w": rng.integers(1, 4, row_count),
        }
    )
    distribution = build_distribution(
        family, link, 0.3 + 0.5 * data.x + data.o, TRUE_PARAMETERS, data.n
    )
    return data.assign(y=distribution.rvs(random_state=rng))


def get_response_expression(family):
    return "y | trials(n)" if family == "binomial" else "y"


def compute_moments(log_masses, grid):
    """Return the mean and sd of `grid` under unnormalised `log_masses`."""
    weights = np.exp(log_masses - log_masses.max())
    weights /= weights.sum()
    mean = (weights * grid).sum()
    return mean, np.sqrt((weights * (grid - mean) ** 2).sum())
