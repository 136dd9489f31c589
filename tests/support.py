"""Shared test helpers: data sets, reference values and Monte Carlo z-scores."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
# A correct estimate exceeds this z-score in about 1 of 150,000 comparisons.
MAX_Z_SCORE = 4.5


def load_table(name):
    """Load a table from data/ or ../shared/data; skip the test if it is in neither."""
    local_path = ROOT / "data" / f"{name}.csv"
    return pd.read_csv(local_path if local_path.exists() else get_shared_path(f"{name}.csv"))


def get_shared_path(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return SHARED / name


def load_reference(key):
    return json.loads(get_shared_path("references.json").read_text())[key]


def compute_z_score(draws, truth, statistic="mean", truth_error=0.0):
    """Return |statistic(draws) - truth| / standard error, for `draws` of shape (chains, draws)."""
    estimate = {"mean": np.mean, "sd": np.std}[statistic](draws)
    error = array_stats.mcse(np.asarray(draws), method=statistic)
    return float(abs(estimate - truth) / np.hypot(error, truth_error))
