"""Format 1 fits of inputs that later releases read differently or refuse.

Run this file with the release that wrote format 1. It writes the missing fits and their answers.
"""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import posterity as po

DIRECTORY = Path(__file__).parent
MONTHS = pd.date_range("2019-01-01", periods=27, freq="MS")
DAYS = pd.date_range("2024-01-01", periods=33).delete([9, 10, 11])
SPRING_HOURS = pd.date_range("2023-03-25", periods=51, freq="h", tz="Europe/Berlin")
AUTUMN_HOURS = pd.date_range("2023-10-28", periods=51, freq="h", tz="Europe/Berlin")
SIX_HOURS = pd.date_range("2023-03-22", periods=30, freq="6h").tz_localize("Europe/Berlin")
NEW_ROW_COUNT = 3


def make_table(times):
    index = np.arange(len(times))
    columns = {"x": np.cos(1.7 * index), "flag": index % 3 == 0, "g": index % 4}
    return pd.DataFrame({"t": times, "y": np.sin(index) + index / 9, **columns})


def read_with_blank_rows(table):
    lines = table.to_csv(index=False).splitlines()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "blank.csv")
        path.write_text("\n".join([*lines[:9], ",,,,", ",,,,", *lines[9:]]))
        return po.read_table(path)


def make_cases():
    """Return each case's formula, table and `time`. The table's last rows are not fitted."""
    walk, quarters = "y ~ rw1(1)", [10 * (2015 + i // 4) + i % 4 + 1 for i in range(19)]
    timed = {
        "month_dot_year": ("y ~ fourier(12, 1)", MONTHS.strftime("%m.%Y")),
        "month_dot_year_walk": (walk, MONTHS.strftime("%m.%Y").astype(float)),
        "quarter_codes": (walk, quarters),
        "month_codes_one_year": (walk, MONTHS[:14].strftime("%Y%m").astype(int)),
        "day_codes_one_month": ("y ~ season(7)", 20240101 + np.arange(25)),
        "day_of_year_codes": (walk, (DAYS - pd.Timedelta(days=20)).strftime("%Y%j").astype(int)),
        "serial_days": ("y ~ season(12)", (MONTHS - pd.Timestamp("1899-12-30")).days),
        "zone_fourier": ("y ~ fourier(24, 2)", SPRING_HOURS),
        "zone_season": ("y ~ season(12)", AUTUMN_HOURS),
        "zone_six_hours": (walk, SIX_HOURS),
        "offsets": ("y ~ season(24)", SPRING_HOURS.astype(str)),
        "offsets_walk": ("y ~ rw1(1) + fourier(24, 1)", AUTUMN_HOURS.astype(str)),
        "offsets_daily": ("y ~ season(7)", DAYS.strftime("%Y-%m-%dT00:30+01:00")),
        "sentinel_date": (walk, ["9999-12-01", *MONTHS.astype(str)]),
        "sentinel_year": ("y ~ fourier(5, 1)", [9999, *range(1990, 2010)]),
        "year_in_weeks": ("y ~ fourier(365.25, 1)", pd.date_range("2020", periods=40, freq="W")),
        "week_in_hours": ("y ~ season(7)", pd.date_range("2020", periods=30, freq="h")),
    }
    cases = {name: (formula, make_table(times), "t") for name, (formula, times) in timed.items()}
    plain = make_table(np.arange(36) % 12 + 1)
    return cases | {
        "date_index": ("y ~ season(7)", make_table(DAYS).set_index("t"), None),
        "period_index": (walk, make_table(MONTHS.to_period().delete(4)).set_index("t"), None),
        "blank_rows": ("y ~ season(7)", read_with_blank_rows(plain), None),
        "cyclic_spline": ("y ~ cc(t, df=4, constraints='center')", plain, None),
        "boolean": ("y ~ 0 + flag + x:I(t > 6)", plain, None),
        "boolean_groups": ("y ~ x:flag + (0 + flag | g)", plain, None),
        "boolean_walk": ("y ~ rw1(0 + flag)", plain, None),
    }


def compute_answers(fit, table):
    """Return results that do not depend on a random stream."""
    design, new = fit.model.design, table[-NEW_ROW_COUNT:].drop(columns="y")
    answers = {"labels": list(fit.labels), "time": fit.model.facts().get("Time")}
    for name, given in {"fitted": None, "new": new}.items():
        rows = design.rows(given)
        answers[f"{name}_steps"] = None if rows.steps is None else rows.steps.tolist()
        if design.formula.is_dynamic:
            means = rows.matrix @ fit.draws()[list(design.encoder.labels)].mean().to_numpy()
        else:
            means = fit.predict(given, kind="mean")["mean"]
        answers[f"{name}_means"] = means.tolist()
    if design.time_index and not design.formula.current_columns:
        forecast = fit.predict(ahead=2, kind="mean")
        answers["forecast_times"] = forecast["time"].astype(str).tolist()
        if not design.formula.is_dynamic:
            answers["forecast_means"] = forecast["mean"].tolist()
    return answers


def main():
    warnings.filterwarnings("ignore", "Verdict")
    for name, (formula, table, time) in make_cases().items():
        if not (path := DIRECTORY / f"format1_{name}.nc").exists():
            model = po.model(formula, table[:-NEW_ROW_COUNT], time=time)
            fit = po.fit(model, chains=2, draws=10, seed=1)
            fit.save(path)
            path.with_suffix(".json").write_text(json.dumps(compute_answers(fit, table)) + "\n")


if __name__ == "__main__":
    main()
