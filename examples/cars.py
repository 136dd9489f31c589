"""Speed from stopping distance: a conjugate regression, with a sampler held against the truth."""

from pathlib import Path

import posterity as po

cars = po.read_table(Path(__file__).parent.parent / "data" / "cars.csv")
model = po.model("speed ~ dist", cars, priors=po.NIG(mean=0, V=100, a=3, b=100))
print(model, model.exact(), sep="\n\n")
print(f"Log evidence: {model.exact().log_evidence:.3f}")

fit = po.fit(model, sampler="independence", seed=1)
print(fit, po.compare_exact(fit).headline, sep="\n\n")
print(fit.predict({"dist": [20, 60, 100]}))
po.report(fit, "cars.html")
