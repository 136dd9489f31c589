"""Learn a sine curve one point at a time, from nine Gaussian bumps and a known noise.

Run as `python examples/sine.py [FOLDER]`. It writes its pictures there.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import posterity as po

NOISE = 0.2
ALONG = np.linspace(0, 1, 200)


def sample(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    x = rng.uniform(0, 1, rows)
    return pd.DataFrame({"x": x, "y": np.sin(2 * np.pi * x) + rng.normal(0, NOISE, rows)})


def main(output_directory: Path) -> po.Fit:
    rng = np.random.default_rng(1)
    points = sample(25, rng)
    # With its ends stated, the basis needs no rows to learn from.
    formula = "y ~ bumps(x, 9, width=0.125, lower=0, upper=1)"
    priors = {"coefficients": po.Normal(0, 0.7), "sigma": NOISE}
    fit = po.fit(po.model(formula, points[:0], priors=priors), seed=1)

    figure = Figure(figsize=(10, 9), layout="constrained")
    panels = dict(zip((1, 2, 4, 25), figure.subplots(4, 2, sharex=True, sharey=True), strict=True))
    for seen in range(1, len(points) + 1):
        fit = po.update(fit, points[seen - 1 : seen])
        if seen in panels:
            left, right = panels[seen]
            po.plots.predictive_band(fit, at={"x": ALONG}, ax=left)
            po.plots.curves(fit, count=8, at={"x": ALONG}, ax=right)
            for panel in (left, right):
                panel.plot(ALONG, np.sin(2 * np.pi * ALONG), color="grey", linestyle="--")
                panel.set_title(f"After {seen} of {len(points)} points", loc="left")
    figure.savefig(output_directory / "sine_arriving.png")
    po.plots.basis(fit).savefig(output_directory / "sine_basis.png")
    po.plots.kernel(fit).savefig(output_directory / "sine_kernel.png")

    truth = pd.DataFrame({"x": ALONG, "sine": np.sin(2 * np.pi * ALONG)})
    repeated = (sample(25, rng) for _ in range(50))
    parts = po.bias_variance(fit.model, repeated, truth, "sine", np.geomspace(1e-3, 30, 15))
    po.plots.bias_variance(parts).savefig(output_directory / "sine_bias_variance.png")
    print(parts.headline)
    return fit


if __name__ == "__main__":
    main(Path(*sys.argv[1:2]))
