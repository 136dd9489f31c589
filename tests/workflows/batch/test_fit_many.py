import json
import pickle
from concurrent.futures import Executor, Future

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.cli import main
from posterity.workflows.batch import batches
from tests.support import MAX_Z_SCORE

PRIOR = po.NIG(0, 100, 3, 2)
FIT_OPTIONS = {"priors": PRIOR, "seed": 1, "draws": 500}


def simulate_shops(names=("b", "a", "c"), rows=12):
    rng = np.random.default_rng(0)
    codes = np.tile(np.arange(len(names)), rows)
    x = rng.normal(size=len(codes))
    y = (1 + codes) * x + rng.normal(size=len(codes))
    return pd.DataFrame({"shop": [names[code] for code in codes], "x": x, "y": y})


def fit_by_shop(table, formula="y ~ x", **options):
    return po.fit_many(formula, table, by="shop", **FIT_OPTIONS | options)


def get_resumed_names(fits):
    return [
        name for name, is_resumed in zip(fits, fits.verdicts["resumed"], strict=True) if is_resumed
    ]


def test_groups_match_closed_form():
    table = simulate_shops()
    summary = fit_by_shop(table).summary().set_index(["shop", "parameter"])

    def compute_z_score(fitted_group, reference_group):
        rows = table[table["shop"] == reference_group]
        design = np.column_stack([np.ones(len(rows)), rows["x"]])
        slope = np.linalg.solve(design.T @ design + np.eye(2) / 100, design.T @ rows["y"])[1]
        row = summary.loc[(fitted_group, "x")]
        return abs(row["mean"] - slope) / row["mcse_mean"]

    assert list(summary.index.unique("shop")) == ["a", "b", "c"]
    assert (
        max(compute_z_score(name, name) for name in "abc") < MAX_Z_SCORE < compute_z_score("a", "b")
    )


def test_group_matches_standalone_fit():
    table = simulate_shops()
    fits = fit_by_shop(table)
    standalone = po.fit(
        po.model("y ~ x", table[table["shop"] == "c"], priors=PRIOR), draws=500, seed=fits["c"].seed
    )
    for interval_options in ({}, {"prob": 0.5, "interval": "eti"}):
        rows = fits.summary(**interval_options).query("shop == 'c'").set_index("parameter")
        expected = standalone.summary(**interval_options)
        pd.testing.assert_frame_equal(rows[expected.columns], expected, check_names=False)
    assert fit_by_shop(table[table["shop"] == "c"])["c"].draws().equals(standalone.draws())
    assert len({fit.seed for fit in [*fits.fits.values(), fit_by_shop(table, seed=2)["c"]]}) == 4


def test_failed_fit_is_isolated_and_reported():
    table = simulate_shops()
    table.loc[0, "x"] = np.nan
    with pytest.warns(po.PosterityWarning, match=r"1 could not be made \[b\]") as caught:
        fits = fit_by_shop(table)
    assert len(caught) == 1
    assert not fits.ok
    assert list(fits.fits) == ["a", "c"]
    assert fits["c"].draws().equals(fit_by_shop(simulate_shops())["c"].draws())
    assert fits.summary().query("shop == 'b'")[["ok", "verdict"]].values.tolist() == [
        [False, "error"]
    ]
    assert "'x' in row 0" in fits.errors["b"]
    assert fits.errors["b"] in repr(fits)
    with pytest.raises(po.PosterityError, match="b could not be fitted"):
        fits["b"]


def test_failed_verdicts_emit_one_warning():
    with pytest.warns(po.PosterityWarning, match="3 should not be relied on") as caught:
        fits = fit_by_shop(simulate_shops(), draws=20)
    assert len(caught) == 1
    assert not fits.summary()["ok"].any()
    assert fits.verdicts["advice"].str.len().min() > 0


def test_models_as_list_or_dict():
    models = [po.model(formula, simulate_shops(), priors=PRIOR) for formula in ("y ~ x", "y ~ 1")]
    assert po.fit_many(models, seed=1).summary()["model"].tolist() == [0] * 4 + [1] * 3
    with pytest.warns(po.PosterityWarning):
        fits = po.fit_many({1: models[0], "1": models[0], "text": "y ~ x"}, seed=1)
    assert fits[1].seed != fits["1"].seed
    assert list(fits.errors) == ["text"]


def test_group_by_multiple_columns():
    table = simulate_shops(rows=24).assign(mean=pd.to_datetime(["2020-01-01", "2021-01-01"] * 36))
    table["shop"] = pd.Categorical(table["shop"], ["c", "unused", "b", "a"])
    table.index = [7] * len(table)
    fits = po.fit_many("y ~ .", table, by=["shop", "mean"], **FIT_OPTIONS)
    assert list(fits)[:2] == [("c", pd.Timestamp("2020")), ("c", pd.Timestamp("2021"))]
    assert fits.labels == ("Intercept", "x", "sigma", "sigma2")
    assert list(fits.summary().columns[:4]) == ["shop", "`mean`", "parameter", "mean"]
    rows = table[(table["shop"] == "a") & (table["mean"] == "2021-01-01")]
    assert fits["a", pd.Timestamp("2021")].model.response.tolist() == rows["y"].tolist()


def test_missing_group_raises_or_is_dropped():
    table = simulate_shops()
    table.loc[[0, 1], "shop"] = [None, ""]
    with pytest.raises(po.PosterityError, match="Give each row a group"):
        fit_by_shop(table)
    fits = fit_by_shop(table, missing="drop")
    assert [len(fit.model.response) for fit in fits.fits.values()] == [11, 11, 12]
    assert "no group: 2 rows" in repr(fits)


@pytest.mark.filterwarnings("error")
def test_inconsistent_terms_emit_warning():
    table = simulate_shops().assign(kind=np.repeat(["p", "q", "r"], 12))
    assert fit_by_shop(table, "y ~ kind").notes == ()
    incomplete = table.query("not (shop == 'a' and kind == 'p')")
    with pytest.warns(po.PosterityWarning, match=r"q \(in a\), p \(in b, c\)"):
        fit_by_shop(incomplete, "y ~ kind")
    assert fit_by_shop(incomplete, "y ~ C(kind, Treatment('q'))").notes == ()
    with pytest.warns(po.PosterityWarning, match=r"scale\(x\) is computed within each group"):
        fit_by_shop(table, "y ~ scale(x)")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"by": "shoq"}, "Did you mean 'shop'"),
        ({"by": None}, "Name the column"),
        ({"data": None}, "needs a table"),
        ({"data": simulate_shops().head(0)}, "nothing to fit"),
        ({"models": "y ~ z"}, "Unknown column 'z'"),
        ({"models": [], "data": None, "by": None}, "no model"),
        ({"models": []}, "data= does not apply"),
        ({"models": simulate_shops()}, "takes a formula"),
        ({"family": "normol"}, "No model could be fitted.*normol"),
        ({"famly": "gaussian"}, "Did you mean 'family'"),
        ({"draws": 0}, "draws must be"),
        ({"draws": 10**8}, "the limit is"),
        ({"save": __file__}, "Cannot create the directory"),
    ],
)
def test_fit_many_rejects_invalid_input(change, message):
    with pytest.raises(po.PosterityError, match=message):
        po.fit_many(**{"models": "y ~ x", "data": simulate_shops(), "by": "shop"} | change)


class InterruptedExecutor(Executor):
    """Raises KeyboardInterrupt from the third task onward."""

    submitted = 0

    def submit(self, function, *arguments):
        future = Future()
        self.submitted += 1
        if self.submitted < 3:
            future.set_result(function(*arguments))
        else:
            future.set_exception(KeyboardInterrupt())
        return future


class FailingExecutor(Executor):
    """Fails any batch that contains the fifth task."""

    max_failed_batch_size = 0

    def submit(self, function, pickled_function, batch, *rest):
        future, tasks = Future(), pickle.loads(batch)
        if any(task.index == 4 for task in tasks):
            self.max_failed_batch_size = max(self.max_failed_batch_size, len(tasks))
            future.set_exception(MemoryError())
        else:
            future.set_result(function(pickled_function, batch, *rest))
        return future


def test_worker_crash_fails_only_its_task(monkeypatch):
    monkeypatch.setattr(batches, "_SECONDS_PER_BATCH", 1e6)
    monkeypatch.setattr(batches, "_MIN_REMAINING_BATCHES", 2)
    executor = FailingExecutor()
    executor._max_workers = 1
    with pytest.warns(po.PosterityWarning):
        fits = fit_by_shop(simulate_shops("abcdefghijk"), executor=executor)
    assert executor.max_failed_batch_size > 1
    assert list(fits.errors) == ["e"]
    assert len(fits.fits) == 10


def test_resume_after_interrupt_without_seed(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_by_shop(simulate_shops(), seed=None, save=tmp_path, executor=InterruptedExecutor())
    fits = fit_by_shop(simulate_shops(), seed=None, save=tmp_path)
    assert get_resumed_names(fits) == ["a", "b"]
    assert fits.summary().equals(fit_by_shop(simulate_shops(), seed=fits.seed).summary())
    assert po.load(fits.files["c"]).draws().equals(fits["c"].draws())


def test_resume_refits_changed_or_damaged_groups(tmp_path):
    table = simulate_shops(names="abcd")
    fit_by_shop(table, save=tmp_path).files["d"].write_bytes(b"damaged")
    table.loc[1, "y"] += 1e-9
    table = table.drop(0).reset_index(drop=True).assign(unused=1)
    fits = fit_by_shop(table, save=tmp_path)
    assert get_resumed_names(fits) == ["c"]
    assert fits["c"].predict().index.equals(table.index[table["shop"] == "c"])
    assert fits.summary().equals(fit_by_shop(table).summary())


@pytest.mark.parametrize(
    "change",
    [
        {"formula": "y ~ 0 + x"},
        {"priors": po.NIG(0, 100, 3, 2.0000001)},
        {"seed": 2},
        {"draws": 501},
        {"thin": 2},
        {"sampler": "exact"},
    ],
    ids=str,
)
def test_resume_ignores_other_model_or_settings(tmp_path, change):
    fit_by_shop(simulate_shops("a"), save=tmp_path)
    assert get_resumed_names(fit_by_shop(simulate_shops("a"), save=tmp_path, **change)) == []


def test_save_error_keeps_fit(tmp_path, monkeypatch):
    def raise_os_error(*_):
        raise OSError("no room")

    monkeypatch.setattr(po.Fit, "save", raise_os_error)
    with pytest.warns(po.PosterityWarning, match="Not saved: a, b, c.*no room"):
        fits = fit_by_shop(simulate_shops(), save=tmp_path)
    assert (list(fits.fits), fits.files) == (["a", "b", "c"], {})


def test_resume_listed_models_only_if_unchanged(tmp_path):
    models = [po.model(formula, simulate_shops(), priors=PRIOR) for formula in ("y ~ x", "y ~ 1")]
    po.fit_many(models, seed=1, save=tmp_path)
    assert get_resumed_names(po.fit_many([models[0], models[0]], seed=1, save=tmp_path)) == [0]


def test_resume_distinguishes_streamed_models(tmp_path):
    first, rest = po.model("y ~ x", simulate_shops(), priors=PRIOR), simulate_shops(rows=4000)
    same, other = (po.update(first, rows) for rows in (rest, rest.assign(y=-rest["y"])))
    po.fit_many([same, same], seed=1, save=tmp_path)
    assert get_resumed_names(po.fit_many([same, other], seed=1, save=tmp_path)) == [0]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_group_names_are_safe_in_files_and_reports(tmp_path):
    names = ["../up", "A", "a", "CON", "東京", "x" * 400, "<b>$^$\n"]
    fits = fit_by_shop(simulate_shops(names), save=tmp_path / "new" / "fits")
    assert {file.parent for file in fits.files.values()} == {tmp_path / "new" / "fits"}
    assert len({file.name.lower() for file in fits.files.values() if file.is_file()}) == len(names)
    page = po.report(fits, tmp_path / "many.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$^$" in page
    assert "<b>$^$" not in page


def test_plot_aligns_intervals_with_names():
    table = simulate_shops()
    table.loc[1, "x"] = np.nan
    with pytest.warns(po.PosterityWarning):
        fits = fit_by_shop(table)
    (panel,) = po.plots.many(fits, "x", prob=0.5).axes
    names = [label.get_text() for label in panel.get_yticklabels()]
    intervals = {names[int(a[1])]: [a[0], b[0]] for a, b in panel.collections[0].get_segments()}
    assert intervals == {
        n: fits[n].summary(0.5).loc["x", ["lower", "upper"]].tolist() for n in "bc"
    }


def test_command_writes_outputs_and_exits_3_on_failed_fit(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = simulate_shops()
    table.loc[0, "x"] = np.nan
    table.to_parquet("shops.parquet")
    options = "--by shop --seed 1 --draws 500 --json --table t.csv --verdicts v.csv --save fits"
    with pytest.raises(SystemExit) as exit_info:
        main(["fit-many", "shops.parquet", "y ~ x", "--prior", repr(PRIOR), *options.split()])
    printed = json.loads(capsys.readouterr().out)
    assert exit_info.value.code == 3
    assert printed["summary"][:4] == fit_by_shop(simulate_shops()).summary().head(4).to_dict(
        "records"
    )
    assert [row["verdict"] for row in printed["verdicts"]] == ["passed", "error", "passed"]
    assert list(pd.read_csv("t.csv").columns[:3]) == ["shop", "parameter", "mean"]
    assert pd.read_csv("v.csv")["ok"].tolist() == [True, False, True]
    assert len(list(tmp_path.glob("fits/*.nc"))) == 2
