"""Draws the pictures of gallery.md: `python docs/make_gallery.py [FOLDER]`.

Each sheet is a few plots, one above another, in few colours, so that the files stay small.
"""

import sys
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import posterity as po

DOCS = Path(__file__).parent
DATA = DOCS.parent / "data"


def sheets():
    plots, shown = po.plots, ["Intercept", "dist", "sigma2"]
    cars = po.model("speed ~ dist", DATA / "cars.csv", priors=po.NIG(0, 100, 3, 100))
    runners = po.compare_samplers(cars, ["gibbs", "mwg", "afss"], seed=1)
    slow, sound = runners.fits["mwg"], runners.fits["afss"]
    with warnings.catch_warnings(action="ignore", category=po.PosterityWarning):
        start = {"Intercept": 20, "dist": 0}
        early = po.fit(cars, sampler="amwg", tune=300, init=start, keep_warmup=True, seed=1)
    engines = po.model("vs ~ mpg", DATA / "mtcars.csv", family="bernoulli")
    economy = po.fit(po.model("mpg ~ wt + qsec + am + drat", DATA / "mtcars.csv"), seed=1)
    coefficients = ["wt", "qsec", "am", "drat"]
    narrow = po.model("speed ~ dist", DATA / "cars.csv", priors=po.NIG(0, 100, 30, 1000))
    rng = np.random.default_rng(1)
    modes = rng.normal(np.where(rng.random(4000) < 0.4, -3, 3))
    two_modes = pd.DataFrame({"chain": 0, "draw": range(4000), "two modes": modes})
    two_modes["skewed"] = rng.gamma(2, size=4000)

    yield "chains", [
        plots.trace(early, ["Intercept", "dist", "lp"]),
        plots.rank(slow, shown),
        plots.density(slow, shown),
        plots.running_mean(slow, shown),
        plots.last_part(slow, shown),
        plots.autocorrelation(slow, shown),
        plots.ess_growth(slow, shown),
    ]  # fmt: skip
    yield "marginals", [
        plots.histogram(sound, shown),
        plots.prior_posterior(sound, shown),
        plots.posterior(two_modes, pieces=True),
        plots.forest(economy, coefficients),
        plots.areas(economy, coefficients),
    ]  # fmt: skip
    yield "joint", [
        plots.contours(sound, "dist", "sigma2"),
        plots.contours(po.fit(engines, seed=1)),
        plots.cross_correlation(economy),
        plots.pairs(sound, shown),
    ]  # fmt: skip
    yield "samplers", [
        plots.sampler_steps(runners),
        plots.samplers(runners, shown),
        plots.sbc(po.sbc(narrow, simulate_from=cars, seed=1), shown),
    ]  # fmt: skip


def stacked(figures, dpi=80):
    images = []
    for figure in figures:
        figure.savefig(buffer := BytesIO(), format="png", dpi=dpi)
        images.append(Image.open(buffer).convert("RGB"))
    width, gap = max(image.width for image in images), 12
    sheet, top = Image.new("RGB", (width, sum(x.height + gap for x in images)), "white"), 0
    for image in images:
        sheet.paste(image, ((width - image.width) // 2, top))
        top += image.height + gap
    return sheet.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)


def main(output_directory=DOCS / "gallery"):
    Path(output_directory).mkdir(exist_ok=True)
    for name, figures in sheets():
        stacked(figures).save(Path(output_directory) / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
