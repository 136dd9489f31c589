"""Write the format 1 fixtures of this directory. Run it with posterity c8a328f, and only once."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import posterity as po


def build_models():
    rng = np.random.default_rng(0)
    day = np.arange(1000.0)
    y = np.sin(day / 200) + 0.25 * np.sin(2 * np.pi * day / 30) + rng.normal(0, 0.3, 1000)
    series = pd.DataFrame({"day": day, "y": y.round(3)})
    a, b, x, noise = rng.uniform(0, 1, (4, 900)).round(3)
    surface = pd.DataFrame({"a": a, "b": b, "x": x, "y": np.sin(3 * a) + b + 2 * x + noise})
    repeated = pd.concat([series[:100], series[99:100]], ignore_index=True)
    return {
        "short_mode": po.model("y ~ gp(day)", series),
        "given_m": po.model("y ~ gp(day, m=30)", series[:200]),
        "surface": po.model("y ~ x + gp(a, b)", surface),
        "unlike_units": po.model("y ~ gp(a, b)", surface[:40].assign(b=10_000 * b[:40])),
        "repeated_gp": po.model("y ~ gp(day)", repeated),
        "repeated_walk": po.model("y ~ rw1(1)", repeated, time="day"),
    }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Verdict")
    for name, model in build_models().items():
        fit = po.fit(model, chains=2, draws=20, seed=1)
        fit.save(path := Path(__file__).with_name(f"format1_{name}.nc"))
        expected = {"means": fit.draws().mean().to_dict(), "gp": fit.facts().get("GP")}
        if expected["gp"]:
            # The pointwise log likelihood depends on the basis, and on no random stream.
            expected["elpd"] = po.waic(fit).elpd
        path.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n")
