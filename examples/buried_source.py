"""Finding a buried ore body from simulated soil surveys.

Metals are fitted to a known body's covariates in one district. In another, the same fits score
thousands of candidate bodies. Run as `python examples/buried_source.py [FOLDER]`.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import posterity as po

# For each metal: the log level far from ore, and the effects of distance (km) and of the halo.
METALS = {"copper": (5.0, -2.0, 0.6), "arsenic": (3.0, -1.0, 0.3), "barium": (6.0, 0.0, 0.0)}
SHAPE = np.random.default_rng(0).normal(size=(300, 3)) * [120, 80, 40]


def body(centre, jitter=0.0, smoothed=False, rng=None):
    """A cloud of blocks whose grade is highest in the core."""
    grades = 3 * np.exp(-((SHAPE / [120, 80, 40]) ** 2).sum(axis=1) / 4)
    points = centre + SHAPE + (rng.normal(0, jitter, SHAPE.shape) if jitter else 0)
    return po.PointCloud(points, np.full(len(points), grades.mean()) if smoothed else grades)


def covariates(ore, sites):
    halo = ore.cone_mean(sites, half_angle=35, empty=0)
    return pd.DataFrame({"distance": ore.distance(sites) / 1000, "halo": halo})


def survey(ore, count, rng):
    sites = np.column_stack([rng.uniform(0, 2000, (count, 2)), np.zeros(count)])
    table = covariates(ore, sites)
    for metal, (level, *effects) in METALS.items():
        logs = level + table[["distance", "halo"]] @ effects + rng.normal(0, 0.8, count)
        table[metal] = np.exp(logs)
    return sites, table


def main(output_directory=Path(), candidates=3000):
    rng = np.random.default_rng(1)
    _, known = survey(body([900, 1100, -350]), 300, rng)
    fits = po.fit_targets(list(METALS), "distance + halo", known, scale="log", seed=1)
    print(fits, end="\n\n")

    centre = np.array([1300, 700, -300])
    sites, observations = survey(body(centre), 120, rng)
    observed = observations[list(METALS)]
    rivals = {
        "truth": body(centre),
        "perturbed": body(centre + np.array([40, -30, 20]), jitter=20, rng=rng),
        "smoothed": body(centre, smoothed=True),
        "too deep": body(centre - np.array([0, 0, 900])),
        "far away": body([300, 1700, -300]),
    }
    tables = {name: covariates(ore, sites) for name, ore in rivals.items()}
    tables["noise"] = tables["truth"].apply(lambda c: rng.normal(c.mean(), c.std(), len(c)))
    with warnings.catch_warnings(action="ignore"):  # the printed scores say if one takes all
        ranking = po.score(fits, tables, observations=observed, reference="truth")
    print(ranking, ranking.by_fit, sep="\n\n", end="\n\n")
    po.plots.scores(ranking).savefig(output_directory / "source_ranking.png")

    # A generator, so that only a batch of covariate tables is ever in memory.
    low, high = [1000, 400, -700], [1600, 1000, -100]
    centres = pd.DataFrame(rng.uniform(low, high, (candidates, 3)), columns=["x", "y", "z"])
    stream = (
        (name, covariates(body(location), sites))
        for name, location in enumerate(centres.to_numpy())
    )
    search = po.score(fits, stream, observations=observed)
    print(f"The source is at {centre}, and {search.effective:.0f} candidates count:")
    print(search.summary(centres).round())
    cube = search.cube(centres, bins=12)
    po.plots.cube_slices(cube).savefig(output_directory / "source_slices.png")
    po.plots.cube_threshold(cube, 0.01).savefig(output_directory / "source_threshold.png")
    po.report(search.described(centres, cube=["x", "y", "z"]), output_directory / "source.html")
    return ranking, search.summary(centres)


if __name__ == "__main__":
    main(Path(*sys.argv[1:2]))
