"""Rows in groups: each year has its own level of casualties, and so has each calendar month."""

from pathlib import Path

import numpy as np

import posterity as po

months = po.read_table(Path(__file__).parent.parent / "data" / "seatbelts.csv")
months["year"], months["month"] = np.divmod(months.index + 1969 * 12, 12)
months["month"] += 1
fit = po.fit(po.model("log(drivers) ~ law + (1 | year) + (1 | month)", months), seed=1)
print(fit)

print("\nCasualties in December of a year that was fitted, and of a new one:")
new = {"law": 1, "year": [1984, 1985], "month": 12}
print(np.exp(fit.predict(new, new_groups=True, interval="eti")[["lower", "upper"]]).round())
po.report(fit, "grouped.html")
