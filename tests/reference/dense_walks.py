"""A Gaussian random-walk regression as one dense Normal, constructed step by step."""

import numpy as np
import pandas as pd
from scipy.stats import Covariance, multivariate_normal

import posterity as po

FORMULA = "y ~ z + rw1(1) + rw2(x)"
SDS = {"sigma": 0.5, "sigma_rw[Intercept]": 0.3, "sigma_rw[x]": 0.05}
NORMALS = {"Intercept": (1, 2), "z": (0.5, 1), "x": (-1, 1.5), "trend[x]": (0.1, 0.2)}
PRIORS = {label: po.Normal(*pair) for label, pair in NORMALS.items()}


def build_irregular_table(seed, row_count=30):
    """Return a shuffled table with time gaps, repeated times and missing responses."""
    rng = np.random.default_rng(seed)
    t = np.cumsum(rng.choice([0, 1, 1, 1, 2, 5], row_count))
    t[1:] += 1
    x, z = rng.normal(size=(2, row_count))
    y = (
        1
        + np.cumsum(rng.normal(0, 0.4, row_count))
        + x * np.sin(t / 9)
        + z
        + rng.normal(0, 0.5, row_count)
    )
    y[rng.choice(row_count, 3, replace=False)] = np.nan
    return pd.DataFrame({"t": t - t[0], "x": x, "z": z, "y": y}).sample(frac=1, random_state=rng)


class DenseWalkModel:
    """Represents each quantity as a weight vector on independent Normal variables."""

    def __init__(self, table, length, sds=SDS):
        self.sigma, self.length = sds["sigma"], length
        means, prior_sds = np.array(list(NORMALS.values())).T
        self.mean = np.append(means, np.zeros(2 * length))
        increment_sds = np.repeat([sds["sigma_rw[Intercept]"], sds["sigma_rw[x]"]], length)
        self.covariance = np.diag(np.append(prior_sds, increment_sds) ** 2)
        identity = np.eye(len(self.mean))
        level, self.z, slope, trend = identity[:4]
        self.paths = {"Intercept": [], "x": []}
        for step in range(length):
            self.paths["Intercept"].append(level)
            self.paths["x"].append(slope)
            level, slope = level + identity[4 + step], slope + trend
            trend = trend + identity[4 + length + step]
        self.paths = {term: np.array(rows) for term, rows in self.paths.items()}
        self.observed = table.dropna().sort_values("t", kind="stable")
        self.weights = self.build_predictor_weights(self.observed)
        noise = self.sigma**2 * np.eye(len(self.observed))
        self.marginal = self.weights @ self.covariance @ self.weights.T + noise

    def build_predictor_weights(self, table):
        t, x, z = table["t"].to_numpy(), table[["x"]].to_numpy(), table[["z"]].to_numpy()
        return self.paths["Intercept"][t] + x * self.paths["x"][t] + z * self.z

    def compute_log_evidence(self, row_count=None):
        prefix = slice(row_count)
        covariance = Covariance.from_cholesky(np.linalg.cholesky(self.marginal[prefix, prefix]))
        normal = multivariate_normal((self.weights @ self.mean)[prefix], covariance)
        return normal.logpdf(self.observed["y"].to_numpy()[prefix])

    def compute_posterior(self, weights):
        """Return the posterior mean and sd of each row of `weights`."""
        cross_covariance = weights @ self.covariance @ self.weights.T
        gain = np.linalg.solve(self.marginal, cross_covariance.T).T
        mean = weights @ self.mean + gain @ (self.observed["y"] - self.weights @ self.mean)
        variance = np.diag(weights @ self.covariance @ weights.T - gain @ cross_covariance.T)
        return mean, np.sqrt(variance)


def compute_max_z_score(table, mean, sd, draw_count):
    """Return the largest error of the means and sds, in standard errors of independent draws."""
    means = np.abs(table["mean"] - mean) / sd * np.sqrt(draw_count)
    sds = np.abs(table["sd"] / sd - 1) * np.sqrt(2 * draw_count)
    return max(np.max(means), np.max(sds))
