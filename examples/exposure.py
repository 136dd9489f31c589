"""Counts with an exposure: drivers killed per distance driven, before and after a seat-belt law."""

from pathlib import Path

import posterity as po

months = po.read_table(Path(__file__).parent.parent / "data" / "seatbelts.csv")
months["year"] = months.index / 12
formula = "DriversKilled ~ law + year + offset(log(kms))"
fits = {
    family: po.fit(po.model(formula, months, family=family), seed=1)
    for family in ("poisson", "negative_binomial")
}
print(po.compare(fits))

fit = fits["negative_binomial"]
print(f"\n{fit}\n\n{po.ratios(fit)}")
print("\nDeaths in the next month, by the distance driven:")
print(fit.predict({"law": 1, "year": 16, "kms": [15_000, 20_000]}))
po.report(fit, "exposure.html")
