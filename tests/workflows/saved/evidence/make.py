"""Writes format 1 fits under default priors, with enough draws to estimate their evidence.

Run it with the release that wrote format 1, from the repository's root. Never rewrite a file.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import posterity as po

DIRECTORY = Path(__file__).parent


def build_models():
    cars, nile, discoveries = (
        pd.read_csv(f"data/{name}.csv") for name in ("mtcars", "nile", "discoveries")
    )
    horseshoe = {"coefficients": po.Horseshoe()}
    return {
        "linear": po.model("mpg ~ wt + C(cyl)", cars),
        "logistic": po.model("vs ~ mpg", cars, family="bernoulli"),
        "gaussian_groups": po.model("mpg ~ wt + (1 | carb)", cars),
        "poisson_groups": po.model("carb ~ wt + (1 | gear)", cars, family="poisson"),
        "horseshoe": po.model("mpg ~ wt + qsec", cars, priors=horseshoe),
        "gp": po.model("mpg ~ qsec + gp(wt)", cars),
        "walk": po.model("flow ~ rw1(1)", nile[:40], time="year"),
        "count_walk": po.model("discoveries ~ rw1(1)", discoveries[:12], family="poisson"),
    }


def compute_answers(fit):
    evidence, predicted = po.evidence(fit), fit.predict(kind="mean")[:3]
    return {
        "priors": list(map(list, fit.model.prior_lines())),
        "log_evidence": evidence.log_evidence,
        "error": evidence.error,
        "method": evidence.method,
        "predicted_mean": predicted["mean"].tolist(),
        "predicted_sd": predicted["sd"].tolist(),
    }


def main():
    for name, model in build_models().items():
        if not (path := DIRECTORY / f"format1_{name}.nc").exists():
            fit = po.fit(model, chains=2, draws=1500 if name == "horseshoe" else 750, seed=1)
            path.with_suffix(".json").write_text(json.dumps(compute_answers(fit), indent=1) + "\n")
            fit.save(path)
    if not (path := DIRECTORY / "format1_summary_only.nc").exists():
        x = np.linspace(0, 1, 12_000)
        table = pd.DataFrame({"x": x, "y": 2 * x + np.sin(1000 * x)})
        first = po.fit(po.model("y ~ x", table[::100], priors={"sigma": 1}), draws=20, seed=1)
        po.update(first, table).save(path)


if __name__ == "__main__":
    main()
