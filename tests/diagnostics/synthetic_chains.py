"""Synthetic chains with known autocorrelation."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def autoregressive(rng, correlation, shape):
    """Return stationary AR(1) series with unit variance, with the draws on the last axis."""
    noise = rng.standard_normal(shape)
    noise[..., 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise)


def as_table(values, labels=None):
    """Return a wide table of `values`, (parameters, chains, draws)."""
    index = pd.MultiIndex.from_product(map(range, values.shape[1:]), names=["chain", "draw"])
    labels = labels or [f"p{number}" for number in range(len(values))]
    return pd.DataFrame(values.reshape(len(values), -1).T, index, labels).reset_index()
