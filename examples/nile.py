"""Did the Nile's flow drop after 1898? A level that drifts, with its change and a forecast."""

from pathlib import Path

import posterity as po

DATA = Path(__file__).parent.parent / "data" / "nile.csv"


def main() -> None:
    fit = po.fit(po.model("flow ~ rw1(1)", DATA, time="year"), seed=1)
    print(fit, fit.contrast("Intercept", before=(None, 1898), after=(1899, None)), sep="\n\n")
    print(fit.predict(ahead=5), po.check_residuals(fit), sep="\n\n")
    po.report(fit, "nile.html", events={"First Aswan dam begun": 1899}, forecast=10)


if __name__ == "__main__":
    main()
