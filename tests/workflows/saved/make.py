"""A model of each kind, and the saved fits that every release must be able to load.

`python -m tests.workflows.saved.make` writes the missing fits of the current format. Never rewrite
one: it represents a file that a user saved with an earlier release.
"""

import json
import warnings
from pathlib import Path

import numpy as np

import posterity as po
from posterity.workflows.storage.netcdf import FORMAT_VERSION
from tests.support import load_table

DIRECTORY = Path(__file__).parent
NIG = po.NIG(0, 100, 3, 100)


def load_cars():
    rows = load_table("mtcars")
    return rows.assign(
        engine=rows.vs.map({0: "V", 1: "straight"}),
        times=np.arange(len(rows)) % 3,
        hp=rows.hp.mask(rows.index == 5),
    )


def build_updated_model():
    first = po.fit(po.model("mpg ~ scale(wt)", load_cars()[:20], priors=NIG), seed=1)
    return po.update(first, load_cars()[20:]).model


KINDS = {
    "conjugate": lambda: po.model(
        "log(mpg) ~ poly(wt, 2) + bs(disp, df=4) + C(cyl)", load_cars(), priors=NIG
    ),
    "updated": build_updated_model,
    "logistic": lambda: po.model(
        "engine ~ center(hp)",
        load_cars(),
        family="bernoulli",
        link="probit",
        event="V",
        missing="drop",
        priors={"coefficients": po.Laplace(0, 10)},
    ),
    "binomial": lambda: po.model("am | trials(gear) ~ wt", load_cars(), family="binomial"),
    "counts": lambda: po.model(
        "carb ~ wt + offset(log(cyl))", load_cars(), family="negative_binomial", weights="times"
    ),
    "horseshoe": lambda: po.model(
        "mpg ~ wt + qsec + drat", load_cars(), priors={"coefficients": po.Horseshoe()}
    ),
    "groups": lambda: po.model("mpg ~ wt + (1 + wt | cyl)", load_cars()),
    "gp": lambda: po.model("mpg ~ gp(wt, drat)", load_cars()),
    "walk": lambda: po.model(
        "log(drivers) ~ rw2(1) + rw1(kms) + fourier(12, 1) + lag(PetrolPrice, 1)",
        load_table("seatbelts")[:40].drop(index=7),
        time="date",
    ),
    "count_walk": lambda: po.model(
        "discoveries ~ rw1(1)", load_table("discoveries")[:20], family="poisson", time="year"
    ),
    "proportion": lambda: po.proportion([3, 9], [10, 12], prior=po.Beta(2, 2)),
}


def compute_answers(fit):
    """Return results that do not depend on a random stream, which NumPy may change."""
    results = {
        "means": fit.draws().mean().to_dict(),
        "priors": list(map(list, fit.model.prior_lines())),
    }
    if not (fit.model.design.formula.is_dynamic or "lengthscale" in fit.labels):
        rows = None if hasattr(fit.model, "batches") else load_cars()[:4]
        results["predicted"] = fit.predict(rows, kind="mean")["mean"].tolist()
    return results


def main():
    warnings.filterwarnings("ignore", "Verdict")
    for kind, build in KINDS.items():
        if not (path := DIRECTORY / f"format{FORMAT_VERSION}_{kind}.nc").exists():
            fit = po.fit(build(), chains=2, draws=20, seed=1, keep_warmup=kind == "logistic")
            fit.save(path)
            path.with_suffix(".json").write_text(json.dumps(compute_answers(fit), indent=1) + "\n")


if __name__ == "__main__":
    main()
