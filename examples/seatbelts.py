"""How many van drivers' lives did Britain's seat belt law of 1983 save? Poisson counts."""

from pathlib import Path

import posterity as po

DATA = Path(__file__).parent.parent / "data" / "seatbelts.csv"
LAW = {"Seat belt law": "1983-02-01"}


def main() -> None:
    model = po.model("VanKilled ~ law + season(12) + rw1(1)", DATA, family="poisson", time="date")
    fit = po.fit(model, seed=1)
    without_law = fit.counterfactual({"law": 0})
    print(fit, without_law, po.check_residuals(fit), sep="\n\n")
    po.report(fit, "seatbelts.html", events=LAW)
    po.report(without_law, "seatbelts-law.html", events=LAW)


if __name__ == "__main__":
    main()
