"""A table, the results that users make from it, and the timing of each at two sizes."""

import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

import posterity as po
from benchmarks.harness import ScalingRow, measure_usage

SMALL, LARGE = 200, 20_000
PRIORS = {"coefficients": po.Normal(0, 5), "sigma": po.Exponential(1)}
type Call = Callable[["Inputs"], object]
type Peer = tuple[str, Call]


class Inputs:
    """Results are made when first needed."""

    def __init__(self, rows: int, directory: Path, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.table = table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
        table["y"] = 1 + table["a"] - table["b"] / 2 + rng.normal(size=rows)
        table["event"], table["count"] = (table["y"] > 1) * 1, rng.poisson(np.exp(table["a"] / 2))
        table["drifting"], table["g"] = (
            table["y"] + rng.normal(0, 0.1, rows).cumsum(),
            rng.integers(5, size=rows),
        )
        self.directory, self.csv, self.saved = (
            directory,
            directory / "table.csv",
            directory / "fit.nc",
        )
        table.to_csv(self.csv, index=False)
        self.model = po.model("y ~ a + b + c + d", table, priors=PRIORS)
        self.fit = po.fit(self.model, seed=1)
        self.fit.save(self.saved)
        self.series = table.head(rows // 10 + 100)
        self.scenarios = {k: table[list("abcd")] + rng.normal(size=(rows, 4)) for k in range(20)}

    def fitted(self, formula: str, table: pd.DataFrame | None = None, **options) -> po.Fit:
        return po.fit(po.model(formula, self.table if table is None else table, **options), seed=1)

    def __getattr__(self, name: str):
        if name not in INPUT_BUILDERS and name not in CALLS:
            raise AttributeError(name)
        setattr(self, name, (INPUT_BUILDERS.get(name) or CALLS[name])(self))
        return getattr(self, name)

    @cached_property
    def places(self) -> pd.DataFrame:
        return pd.DataFrame({"east": np.arange(20) % 5, "north": np.arange(20) // 5})


INPUT_BUILDERS: dict[str, Call] = {
    "smaller": lambda i: i.fitted("y ~ a", priors=PRIORS),
    "conjugate": lambda i: i.fitted("y ~ a + b + c + d", priors=po.NIG(0, 100, 3, 3)),
    "logistic": lambda i: i.fitted("event ~ a + b + c + d", family="bernoulli"),
    "counts": lambda i: i.fitted("count ~ a + b", family="poisson"),
    "walk": lambda i: i.fitted("drifting ~ a + rw1(1)", i.series),
    "curve": lambda i: i.fitted("y ~ bumps(a, 6)", priors=PRIORS | {"sigma": 1.0}),
    "line": lambda i: po.model("y ~ a", i.table.head(20), priors=PRIORS | {"sigma": 1.0}),
    "surface": lambda i: i.fitted("y ~ gp(a, b)", i.table.head(100)),
    "test": lambda i: i.proportion.test(0.5),
    "cube": lambda i: i.score.cube(i.places),
}
CALLS: dict[str, Call] = {
    "read_table": lambda i: po.read_table(i.csv),
    "model": lambda i: po.model("y ~ a + b + c + d", i.table),
    "fit": lambda i: po.fit(i.model, seed=2),
    "summary": lambda i: i.fit.summary(),
    "diagnose": lambda i: po.diagnose(i.fit.draws().reset_index()),
    "predict": lambda i: i.fit.predict(),
    "simulate": lambda i: i.fit.simulate(i.series),
    "paths": lambda i: i.walk.paths(),
    "forecast": lambda i: i.walk.predict(i.table[["a"]].head(30)),
    "counterfactual": lambda i: i.walk.counterfactual({"a": 0}),
    "check_residuals": lambda i: po.check_residuals(i.walk),
    "leave_future_out": lambda i: po.leave_future_out(i.walk),
    "compare_exact": lambda i: po.compare_exact(i.conjugate),
    "compare_samplers": lambda i: po.compare_samplers(i.conjugate.model, ["gibbs", "independence"]),
    "sbc": lambda i: po.sbc(i.line, simulations=40, seed=1),
    "evidence": lambda i: po.evidence(i.fit),
    "bayes_factor": lambda i: po.bayes_factor(i.fit, i.smaller),
    "hypothesis": lambda i: po.hypothesis(i.fit, "c"),
    "direction": lambda i: po.direction(i.fit),
    "equivalence": lambda i: po.equivalence(i.fit),
    "e_value": lambda i: po.e_value(i.fit, {"c": 0}),
    "loo": lambda i: po.loo(i.fit),
    "kfold": lambda i: po.kfold(i.fit),
    "waic": lambda i: po.waic(i.fit),
    "dic": lambda i: po.dic(i.fit),
    "r_squared": lambda i: po.r_squared(i.fit),
    "compare": lambda i: po.compare({"all": i.fit, "one": i.smaller}),
    "sensitivity": lambda i: po.sensitivity(i.model, {"tight": {"coefficients": po.Normal(0, 1)}}),
    "power_scaling": lambda i: po.power_scaling(i.fit),
    "predictive_check": lambda i: po.predictive_check(i.fit),
    "proportion": lambda i: po.proportion(i.table["event"]),
    "proportions": lambda i: po.proportions(
        {"A": (40, 100), "B": (len(i.table) // 2, len(i.table))}
    ),
    "marginal_effects": lambda i: po.marginal_effects(i.logistic),
    "conditional_effect": lambda i: po.conditional_effect(i.logistic, "a"),
    "contrast": lambda i: po.contrast(i.logistic, "a", 0, 1),
    "ratios": lambda i: po.ratios(i.logistic),
    "summarize": lambda i: po.summarize(i.fit, lambda draws: draws["a"] + draws["b"]),
    "update": lambda i: po.update(i.conjugate, i.table.head(100)),
    "mode": lambda i: po.mode(i.logistic.model),
    "coefficient_path": lambda i: po.coefficient_path(i.curve.model),
    "validation_curve": lambda i: po.validation_curve(i.curve.model),
    "learning_curve": lambda i: po.learning_curve(i.curve.model),
    "bias_variance": lambda i: po.bias_variance(
        i.curve.model, [i.table.iloc[k::5] for k in range(5)], i.series, "a"
    ),
    "equivalent_kernel": lambda i: po.equivalent_kernel(i.line),
    "score": lambda i: po.score(i.conjugate, i.scenarios),
    "share_above": lambda i: po.share_above(i.cube, 0.01),
    "fit_targets": lambda i: po.fit_targets(["y", "drifting"], "a + b", i.table),
    "fit_many": lambda i: po.fit_many("y ~ a", i.table, by="g"),
    "save": lambda i: i.fit.save(i.directory / "again.nc"),
    "load": lambda i: po.load(i.saved),
    "export": lambda i: po.export(i.fit.summary(), i.directory / "summary.md"),
    "report": lambda i: po.report(i.fit, i.directory / "report.html"),
}
_FIT_BASELINE: Peer = ("our model and fit", lambda i: i.fitted("y ~ a + b + c + d"))


def build_inputs(sizes: Iterable[int]) -> Iterator[Inputs]:
    for seed, rows in enumerate(sizes):
        with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
            yield Inputs(rows, Path(directory), seed)


def measure_call(
    calls: Mapping[str, Call], peers: Mapping[str, Peer], prepare: Call
) -> Iterator[ScalingRow]:
    """Each call runs once on each table, so that it cannot reuse its own result.

    `prepare` makes what the calls need, before any clock starts.
    """
    against = {name: peers.get(name, _FIT_BASELINE) for name in calls}
    work = dict.fromkeys([*calls.values(), *(call for _, call in against.values())])
    passes = []
    # The second table is not reported: it loads the kernels that small tables do without.
    for inputs in build_inputs([SMALL, 2_500, SMALL, LARGE]):
        prepare(inputs)
        passes.append({call: measure_usage(partial(call, inputs)) for call in work})
    cold, _, small, large = passes
    for name, call in calls.items():
        label, peer = against[name]
        ours, theirs = ((small[key].seconds, large[key].seconds) for key in (call, peer))
        yield ScalingRow(name, cold[call].seconds, ours, large[call].peak_mib, label, theirs)
