"""Every plot as a PNG, against ArviZ's where it has the same."""

from collections.abc import Callable, Iterator

import arviz as az
from matplotlib import pyplot

import posterity as po
from benchmarks.harness import ScalingRow
from benchmarks.usage import Call, Inputs, measure_call
from posterity.reports.style import render_png

DPI = 100
# What each plot is given, if not the linear fit.
PLOTTED = {
    "walk": ["paths", "fitted", "replicates", "residuals"],
    "curve": ["basis", "curves", "predictive_band"],
    "line": ["weights", "kernel"],
    "logistic": ["calibration", "effects"],
    "counts": ["rootogram"],
    "conjugate": ["exact"],
    "smaller": ["contours"],
    "surface": ["field"],
    "proportion": ["proportion", "updating"],
    "test": ["proportion_test", "robustness", "sequential"],
    "proportions": ["arms", "lift"],
    "compare": ["comparison", "overlay"],
    "compare_samplers": ["samplers", "sampler_speeds", "sampler_steps"],
    "bayes_factor": ["prior_width"],
    "score": ["scores"],
    "cube": ["cube_slices"],
    "fit_targets": ["targets"],
    "fit_many": ["many"],
} | {
    name: [name]
    for name in (
        *("counterfactual", "sbc", "hypothesis", "sensitivity", "coefficient_path"),
        *("validation_curve", "learning_curve", "bias_variance"),
    )
}
ARGUMENTS: dict[str, Callable[[Inputs], tuple]] = {
    "forecast": lambda i: (i.walk, i.table[["a"]].head(30)),
    "twin": lambda i: (i.series, "drifting", "a"),
    "future_successes": lambda i: (i.proportion, 20),
    "attributes": lambda i: (i.score, i.places),
    "cube_threshold": lambda i: (i.cube, 0.01),
}
IN_ARVIZ = {
    "autocorrelation": "plot_autocorr",
    "areas": "plot_ridge",
    "density": "plot_dist",
    "ess_growth": "plot_ess_evolution",
    "forest": "plot_forest",
    "pairs": "plot_pair",
    "posterior": "plot_dist",
    "rank": "plot_rank",
    "trace": "plot_trace",
}


def build_plot_call(name: str) -> Call:
    source = next((source for source, names in PLOTTED.items() if name in names), "fit")
    arguments = ARGUMENTS.get(name, lambda i: (getattr(i, source),))
    return lambda i: render_png(getattr(po.plots, name)(*arguments(i)), dpi=DPI)


def build_arviz_call(name: str) -> Call:
    def draw(inputs: Inputs) -> None:
        collection = getattr(az, name)(inputs.fit.trace, backend="matplotlib")
        collection.savefig(inputs.directory / "plot.png", dpi=DPI)
        pyplot.close("all")

    return draw


def run() -> Iterator[ScalingRow]:
    peers = {ours: (f"az.{theirs}", build_arviz_call(theirs)) for ours, theirs in IN_ARVIZ.items()}
    plots = {name: build_plot_call(name) for name in po.plots.__all__}
    return measure_call(plots, peers, lambda inputs: [getattr(inputs, name) for name in PLOTTED])
