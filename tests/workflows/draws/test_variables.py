"""Checks on other programs' draws, under each program's names and file layouts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import posterity as po
from posterity.diagnostics.chains import make_labels_unique
from tests.diagnostics.synthetic_chains import as_table, autoregressive

SHAPE = (4, 300)
RNG = np.random.default_rng(0)
MU, ENERGY = RNG.normal(size=(2, *SHAPE))
DEPTHS = RNG.integers(2, 5, SHAPE)
SLOW_ENERGY = autoregressive(RNG, 0.98, SHAPE)
TRUE_97_PERCENT = RNG.random(SHAPE) < 0.97
ALL_FALSE = np.zeros(SHAPE, bool)

# Each program's names for divergences, tree depth and energy.
STAT_NAMES = {
    "Stan": ("divergent__", "treedepth__", "energy__"),
    "early Stan": ("n_divergent__", "treedepth__", "energy__"),
    "ArviZ": ("diverging", "tree_depth", "energy"),
    "early ArviZ": ("diverging", "treedepth", "energy"),
    "ArviZ data frame": tuple(f"('sample_stats', '{x}')" for x in ("diverging", "depth", "energy")),
    "PyMC 3 and nutpie": ("diverging", "depth", "energy"),
    "PyMC backend": ("sampler_1__diverging", "sampler_1__depth", "sampler_1__energy"),
    "BlackJAX": ("is_divergent", "num_trajectory_expansions", "energy"),
    "Turing": ("numerical_error", "tree_depth", "hamiltonian_energy"),
}


def build_dataset(arrays):
    return xr.Dataset(
        {name: (("chain", "draw", "step")[: array.ndim], array) for name, array in arrays.items()}
    )


def build_trace(stats, posterior=None):
    groups = {"posterior": posterior or {"mu": MU}, "sample_stats": stats}
    return xr.DataTree.from_dict({name: build_dataset(group) for name, group in groups.items()})


def build_table(stats):
    return as_table(MU[None], ["mu"]).assign(**{name: x.ravel() for name, x in stats.items()})


def build_long_table(stats):
    return build_table(stats).melt(["chain", "draw"])


def get_failed_checks(verdict):
    return [check.name for check in verdict.checks if check.passed is False]


@pytest.fixture(params=["trace", "table", "long table", "CSV"])
def build_draws(request, tmp_path):
    def write_csv(stats):
        build_table(stats).to_csv(tmp_path / "draws.csv", index=False)
        return tmp_path / "draws.csv"

    builders = {"trace": build_trace, "table": build_table, "long table": build_long_table}
    return builders.get(request.param, write_csv)


@pytest.mark.parametrize("program", STAT_NAMES)
def test_hamiltonian_checks_recognize_stat_names(program, build_draws):
    def diagnose(*stats):
        return po.diagnose(build_draws(dict(zip(STAT_NAMES[program], stats, strict=True))))

    verdict = diagnose(ALL_FALSE, DEPTHS, ENERGY)
    assert (verdict.ok, verdict.chains.labels) == (True, ("mu",))
    verdict = diagnose(~TRUE_97_PERCENT, np.full(SHAPE, 10), SLOW_ENERGY)
    assert get_failed_checks(verdict) == ["Divergences", "Tree depth", "Energy (BFMI)"]


@pytest.mark.parametrize(
    "name",
    ["reached_max_treedepth", "reached_max_tree_depth", "maxdepth_reached", "reach_max_depth"],
)
def test_depth_flag_takes_precedence_over_depths(name, build_draws):
    verdict = po.diagnose(build_draws({name: TRUE_97_PERCENT, "tree_depth": DEPTHS}))
    assert get_failed_checks(verdict) == ["Tree depth"]
    assert po.diagnose(build_draws({name: ALL_FALSE, "tree_depth": np.full(SHAPE, 10)})).ok


@pytest.mark.parametrize("name", ["num_steps", "n_leapfrog__", "tree_size", "n_steps"])
@pytest.mark.parametrize(("step_count", "is_ok"), [(1023, False), (7, True), (1000, True)])
def test_tree_depth_is_inferred_from_step_counts(name, step_count, is_ok):
    stats = {"diverging": ALL_FALSE, name: np.full(SHAPE, step_count)}
    assert po.diagnose(build_trace(stats)).ok == is_ok


@pytest.mark.parametrize("depth", [8, 12])
def test_unknown_depth_limit_is_reported_until_given(depth):
    trace = build_trace({"tree_depth": np.where(TRUE_97_PERCENT, depth, 4)})
    verdict = po.diagnose(trace)
    assert verdict.status == "could not check"
    assert "max_treedepth=" in verdict.advice[0]
    assert po.diagnose(trace, max_treedepth=depth).status == "failed"
    assert po.diagnose(trace, max_treedepth=depth + 1).ok
    trace["sample_stats"].attrs["max_depth"] = [str(depth)] * 4
    assert po.diagnose(trace).status == "failed"
    with pytest.raises(po.PosterityError, match="no tree depth"):
        po.diagnose(build_table({}), max_treedepth=depth)


@pytest.mark.parametrize("dtype", [float, object])
@pytest.mark.parametrize("failing_step", [0, 1])
def test_each_part_of_compound_step_is_checked(failing_step, dtype):
    pairs = {
        "diverging": (~TRUE_97_PERCENT, ALL_FALSE),
        "reached_max_treedepth": (TRUE_97_PERCENT, ALL_FALSE),
        "energy": (SLOW_ENERGY, ENERGY),
    }
    stats = {
        name: np.roll(np.dstack(pair), failing_step, 2).astype(dtype)
        for name, pair in pairs.items()
    }
    verdict = po.diagnose(build_trace(stats), burn_in=10)
    assert get_failed_checks(verdict) == ["Divergences", "Tree depth", "Energy (BFMI)"]


def test_missing_stats_are_named():
    verdict = po.diagnose(build_trace({"diverging": ALL_FALSE, "energy": np.full(SHAPE, np.nan)}))
    assert verdict.ok
    assert "Could not check tree depth, energy" in str(verdict)
    assert not po.diagnose(build_table({})).notes


def test_stats_of_one_file_are_checked_when_another_lacks_them(tmp_path):
    table = build_table({"treedepth__": np.full(SHAPE, 10), "energy__": SLOW_ENERGY})
    table.query("chain < 2")[["chain", "draw", "mu"]].to_csv(tmp_path / "a.csv", index=False)
    table.query("chain >= 2").to_csv(tmp_path / "b.csv", index=False)
    verdict = po.diagnose([tmp_path / "a.csv", tmp_path / "b.csv"])
    assert get_failed_checks(verdict) == ["Tree depth", "Energy (BFMI)"]


@pytest.mark.parametrize("stats", [{}, {"divergent__": ALL_FALSE, "energy__": ENERGY}])
def test_parameters_with_names_of_stats_stay_parameters(stats):
    parameters = dict.fromkeys(["energy", "tree_depth", "lp", "weight", "log_weight"], MU)
    verdict = po.diagnose(build_table(stats | parameters | {"depth": DEPTHS}))
    assert verdict.chains.labels == ("mu", *parameters, "depth")


def test_turing_table_drops_internal_columns_and_warmup():
    is_warmup = np.broadcast_to(np.arange(SHAPE[1]) < 20, SHAPE)
    stats = {"numerical_error": is_warmup, "is_adapt": is_warmup, "hamiltonian_energy": ENERGY}
    stats |= dict.fromkeys(["is_accept", "step_size", "nom_step_size"], np.ones(SHAPE))
    verdict = po.diagnose(build_table(stats | {"energy": MU}))
    assert (verdict.ok, verdict.chains.labels) == (True, ("mu", "energy"))
    np.testing.assert_array_equal(verdict.chains["mu"], MU[:, 20:])
    assert "Dropped 20 draws" in str(verdict)


@pytest.mark.parametrize(
    ("name", "weights"),
    [(".log_weight", MU), ("log_weight__", MU), ("weight", DEPTHS / DEPTHS.sum())],
)
def test_unequal_weights_are_refused(name, weights, build_draws):
    with pytest.raises(po.PosterityError, match="unequal weights"):
        po.diagnose(build_draws({name: weights}))
    verdict = po.diagnose(build_draws({name: np.full(SHAPE, 1 / MU.size)}))
    assert (verdict.ok, verdict.chains.labels) == (True, ("mu",))


@pytest.mark.parametrize("name", ["log_g__", "log_q__", "lp_approx__"])
def test_approximate_draws_are_refused_by_their_stats(name, build_draws):
    with pytest.raises(po.PosterityError, match="no Markov chain"):
        po.diagnose(build_draws({name: ENERGY}))


def test_approximate_draws_are_refused_by_their_group():
    trace = build_trace({})
    trace["pathfinder"] = xr.DataTree()
    with pytest.raises(po.PosterityError, match="no Markov chain"):
        po.diagnose(trace)


def test_both_parts_of_complex_variable_are_checked():
    values = ENERGY + 1j * SLOW_ENERGY
    for draws in (build_trace({}, {"mu": MU, "z": values}), build_table({"z": values})):
        verdict = po.diagnose(draws)
        assert verdict.chains.labels == ("mu", "z[real]", "z[imag]")
        assert verdict.faulty == ["z[imag]"]


def test_non_numeric_variable_is_named():
    verdict = po.diagnose(build_trace({}, {"mu": MU, "state": np.full(SHAPE, "a", object)}))
    assert "Could not check state" in str(verdict)


@pytest.mark.parametrize("coordinates", [["a", "a"], np.array([1, "1"], object), [np.nan] * 2])
def test_repeated_coordinates_keep_their_own_draws(coordinates):
    trace = build_trace({}, {"mu": np.dstack([SLOW_ENERGY - 50, MU])})
    trace["posterior"] = trace["posterior"].to_dataset().assign_coords(step=coordinates)
    verdict = po.diagnose(trace)
    assert verdict.summary()["mean"].tolist() == pytest.approx([SLOW_ENERGY.mean() - 50, MU.mean()])
    assert verdict.faulty == [f"mu[{coordinates[0]}]"]


def test_numbered_label_avoids_existing_labels():
    labels = make_labels_unique(["m[a]", "m[a]", "m[a#2]", "m[a]", "s", "s"])
    assert labels == ("m[a]", "m[a#3]", "m[a#2]", "m[a#4]", "s", "s#2")


def write_stan_files(directory, settings, warmup_count=0, draw_count=300, marker=True):
    """Write a file per chain. `settings` holds the header's name=value pairs."""
    paths = [directory / f"chain_{chain}.csv" for chain in range(len(MU))]
    for path, draws in zip(paths, MU, strict=True):
        lines = [f"# {setting}" for setting in ["stan_version_major=2", *settings.split()]]
        lines += ["lp__,divergent__,mu", *["-99,1,50"] * warmup_count]
        lines += ["# Adaptation terminated"] * marker
        path.write_text("\n".join([*lines, *(f"-1,0,{x}" for x in draws[:draw_count]), ""]))
    return paths


@pytest.mark.parametrize("has_marker", [True, False])
@pytest.mark.parametrize(
    ("settings", "warmup_count"),
    [
        ("iter=340 warmup=40 save_warmup=1", 40),
        ("iter=340 warmup=40 save_warmup=0", 40),
        ("iter=340 warmup=40 save_warmup=0", 0),
        ("iter=939 warmup=40 save_warmup=0 thin=3", 14),
        ("num_samples=300 num_warmup=40 save_warmup=false", 40),
    ],
)
def test_stan_warmup_rows_are_dropped(settings, warmup_count, has_marker, tmp_path):
    verdict = po.diagnose(write_stan_files(tmp_path, settings, warmup_count, marker=has_marker))
    assert verdict.ok
    np.testing.assert_allclose(verdict.chains["mu"], MU, rtol=1e-12)


@pytest.mark.parametrize(
    ("settings", "layout", "message"),
    [
        ("iter=340 warmup=40 save_warmup=1", (40, 299), "299 of the 300"),
        ("iter=340 warmup=40 save_warmup=0", (40, 260), "260 of the 300"),
        ("iter=340 warmup=40 save_warmup=1", (30, 0, False), "0 of the 300"),
        ("num_samples=200 num_warmup=40", (), "header declares 200"),
        ("iter=10000 algorithm=meanfield", (), "meanfield algorithm"),
        ("iter=300 warmup=0 sampler_t=Fixed_param", (), "fixed_param algorithm"),
        ("method=sample algorithm=fixed_param", (), "fixed_param algorithm"),
    ],
)
def test_incomplete_or_non_mcmc_stan_files_are_refused(settings, layout, message, tmp_path):
    with pytest.raises(po.PosterityError, match=message):
        po.diagnose(write_stan_files(tmp_path, settings, *layout))


@pytest.mark.parametrize(
    ("method", "columns"),
    [
        ("laplace", ["log_p__", "log_q__"]),
        ("pathfinder", ["lp_approx__", "lp__"]),
        ("generate_quantities", ["y_rep.1", "y_rep.2"]),
    ],
)
def test_stan_output_is_refused_by_its_method(method, columns, tmp_path):
    rows = pd.DataFrame(MU[:2].T, columns=columns).assign(mu=MU[2]).to_csv(index=False)
    (tmp_path / "output.csv").write_text(f"# method = {method}\n{rows}")
    with pytest.raises(po.PosterityError, match=f"Stan's {method} method"):
        po.diagnose(tmp_path / "output.csv")
