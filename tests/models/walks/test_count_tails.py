"""The upper tail of a count walk's step sd, against an exact filter on a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import posterity as po
from tests.reference.grid_filter import GridFilter, compute_mean_and_sd
from tests.support import MAX_Z_SCORE, compute_z_score

SD = "sigma_rw[Intercept]"
SEED_COUNT = 16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "density"),
    [(po.HalfNormal(1), stats.halfnorm()), (po.HalfStudentT(3, 0.3), stats.t(3, scale=0.3))],
)
def test_step_sd_z_scores_are_standard_normal(prior, density):
    rng = np.random.default_rng(1)
    counts = rng.poisson(np.exp(-0.5 + np.cumsum(rng.normal(0, 0.2, 80))))
    levels, sds = np.linspace(-16, 6, 881), np.arange(0.02, 1.8, 0.04)
    start, likelihood = (
        stats.norm.pdf(levels, 0, 2.5),
        stats.poisson.pmf(counts[:, None], np.exp(levels)),
    )
    evidence = [GridFilter(levels, start, likelihood, sd).log_evidence for sd in sds]
    mean, sd = compute_mean_and_sd(special.softmax(evidence + density.logpdf(sds)), sds, sds**2)

    priors = {"Intercept": po.Normal(0, 2.5), SD: prior}
    model = po.model("y ~ rw1(1)", pd.DataFrame({"y": counts}), family="poisson", priors=priors)
    chains_by_seed = [po.fit(model, seed=seed).chains[SD] for seed in range(SEED_COUNT)]

    def compute_z_scores(truth, statistic):
        estimate = {"mean": np.mean, "sd": np.std}[statistic]
        return [
            np.sign(estimate(chains) - truth) * compute_z_score(chains, truth, statistic)
            for chains in chains_by_seed
        ]

    for truth, statistic in ((mean, "mean"), (sd, "sd")):
        z_scores = compute_z_scores(truth, statistic)
        assert abs(np.mean(z_scores)) < MAX_Z_SCORE / np.sqrt(SEED_COUNT)
        assert abs(np.std(z_scores) - 1) < MAX_Z_SCORE / np.sqrt(2 * SEED_COUNT)
    assert abs(np.mean(compute_z_scores(mean + sd / 20, "mean"))) > MAX_Z_SCORE / np.sqrt(
        SEED_COUNT
    )
