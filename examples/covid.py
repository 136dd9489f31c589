"""Daily Covid-19 cases in São Paulo on an isolation index, with a drifting level and slope.

    python examples/covid.py path/to/Covid_SPSP.csv

The table and the first model are those of Fossaluza and Esteves, Fundamentos de Inferência
Bayesiana, chapter 8.
"""

import sys

import numpy as np
import pandas as pd

import posterity as po

FORMULA = "cases ~ rw1(1 + x)"
VAGUE = po.Gamma(2, 0.0001)
PRIORS = {"coefficients": po.Normal(0, 100), "sigma": VAGUE, "sigma_rw": VAGUE}
SCENARIOS = {
    "more isolation": pd.DataFrame({"x": np.linspace(34, 64, 30)}),
    "less isolation": pd.DataFrame({"x": np.linspace(34, 4, 30)}),
}


def prepare(path: str) -> pd.DataFrame:
    table = po.read_table(path).sort_values("date")
    table = table[pd.to_datetime(table["date"]) >= "2020-03-23"]
    home, transit = (
        table[f"{place}_percent_change_from_baseline"]
        for place in ("residential", "transit_stations")
    )
    return pd.DataFrame(
        {"date": table["date"], "cases": table["new_confirmed"], "x": home - transit}
    )


def fit_by_rows(table: pd.DataFrame) -> po.Fit:
    """As the book has it: each row is a step, although some dates are absent."""
    return po.fit(po.model(FORMULA, table, priors=PRIORS), seed=1)


def main(path: str) -> None:
    table = prepare(path)
    by_dates = po.fit(po.model(FORMULA, table, time="date", priors=PRIORS), seed=1)
    for fit in (fit_by_rows(table), by_dates):
        print(fit, po.check_residuals(fit), sep="\n\n", end="\n\n")
    po.report(by_dates, "covid.html", forecast=SCENARIOS)

    # A lag needs the index on the absent days too.
    days = table.set_index(pd.to_datetime(table["date"])).drop(columns="date").asfreq("D")
    days = days.assign(x=days["x"].interpolate()).reset_index()
    weekly = po.fit(po.model("cases ~ rw1(1 + lag(x, 14)) + season(7)", days, time="date"), seed=1)
    print(weekly, po.check_residuals(weekly), sep="\n\n")
    for name, fit in (("without", by_dates), ("with", weekly)):
        print(f"{name} the cycle and the lag:", po.leave_future_out(fit, start="2020-08-01"))
    po.report(weekly, "covid-weekly.html", forecast=SCENARIOS)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
