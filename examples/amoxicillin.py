"""Did Brazil's prescription rule change the effect of amoxicillin sales on E. coli resistance?

    python examples/amoxicillin.py path/to/Amoxicillin.csv

The table and the priors are those of Fossaluza and Esteves, Fundamentos de Inferência Bayesiana,
chapter 8.
"""

import sys

import numpy as np
import pandas as pd

import posterity as po

RULE = "2010-10-01"
COLUMNS = {"Periodo": "month", "DDD1000hab_dia": "x", "Resistencia_Amoxicilina.Clavulanato.k": "y"}


def prepare(path: str) -> pd.DataFrame:
    """Sales (x) and resistance (y), each less its mean over the first three years."""
    table = po.read_table(path)[list(COLUMNS)].rename(columns=COLUMNS)
    neighbours = (table["x"].ffill() + table["x"].bfill()) / 2
    table["x"] = table["x"].fillna(neighbours)
    table[["x", "y"]] -= table[["x", "y"]].head(36).mean()
    return table


def fit(table: pd.DataFrame, walk: str) -> po.Fit:
    vague = po.Gamma(2, 0.0001)
    priors = {"x": po.Normal(0, 100), "sigma": vague, "sigma_rw": vague}
    if walk == "rw2":
        priors["trend"] = po.Normal(0, 100)
    return po.fit(po.model(f"y ~ 0 + {walk}(x)", table, time="month", priors=priors), seed=1)


def main(path: str) -> None:
    table = prepare(path)
    last_year = table["x"].tail(12).to_numpy()
    scenarios = {
        "sales rebound": pd.DataFrame({"x": last_year + np.linspace(0, -last_year[-1], 12)}),
        "sales stay low": pd.DataFrame({"x": last_year}),
    }
    for walk in ("rw1", "rw2"):
        result = fit(table, walk)
        change = result.contrast("x", before=(None, "2010-09"), after=("2010-10", None))
        print(result, change, result.predict(scenarios).groupby("scenario").tail(1), sep="\n\n")
        events = {"Prescription rule": RULE}
        po.report(result, f"amoxicillin-{walk}.html", events=events, forecast=scenarios)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
