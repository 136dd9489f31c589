"""The public sampler interface: `po.Sampler` and `po.SamplerResult`."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest

import posterity as po
from posterity.inference import sampler_info
from tests.support import load_table

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")

MODEL = po.model("speed ~ dist", load_table("cars"), priors=po.NIG(0, 100, 3, 100))


@dataclass(frozen=True)
class RandomWalk(po.Sampler):
    name = "random_walk"
    scale: float = 1.3

    def sample(self, context):
        settings, logp = context.settings, context.target.density.logp
        rng, tune = settings.create_rng(self.name), settings.tune or 100
        scale_matrix = self.scale * context.gaussian_approximation.scale_matrix
        history = [context.draw_initial_points(rng)]
        for _ in range(tune + settings.draws * settings.thin):
            current = history[-1]
            proposal = current + rng.standard_normal(current.shape) @ scale_matrix.T
            is_accepted = np.log(rng.random(settings.chains)) < logp(proposal) - logp(current)
            history.append(np.where(is_accepted[:, None], proposal, current))
        warmup, points = np.split(np.stack(history[1:], axis=1), [tune], axis=1)
        return po.SamplerResult.from_points(
            self, context, points[:, :: settings.thin], warmup=warmup
        )


@dataclass(frozen=True)
class Callback(po.Sampler):
    name = "callback"
    function: object

    def sample(self, context):
        return self.function(self, context)


def test_custom_sampler_reaches_target_ess():
    fit = po.fit(MODEL, sampler=RandomWalk(), draws=300, target_ess=400, keep_warmup=True, seed=1)
    assert (fit.sampler, fit.run.tune, fit.run.extended_at[0]) == ("random_walk", 100, 300)
    assert fit.warmup.values.shape == (4, 100, 4)
    assert fit.chains.stats["lp"].shape == (4, fit.settings.draws)
    assert fit.verdict.ok
    assert po.compare_exact(fit).ok


def test_custom_sampler_fit_round_trips_and_refuses_extend(tmp_path):
    fit = po.fit(MODEL, sampler=RandomWalk(), draws=20, seed=1)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(po.load(tmp_path / "fit.nc").chains.values, fit.chains.values)
    with pytest.raises(po.PosterityError, match="custom sampler"):
        fit.extend(10)


def test_advice_repeats_custom_sampler_options():
    fit = po.fit(MODEL, sampler=RandomWalk(1.1), draws=2, seed=1)
    assert "sampler=RandomWalk(scale=1.1)" in fit.verdict.advice[0]


def test_custom_sampler_gets_mode_mixing_check():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [-20, 20], 1)

    def sample_first_mode(sampler, context):
        offsets = context.settings.create_rng("offsets").standard_normal((4, 1000, 1))
        return po.SamplerResult.from_points(sampler, context, 20 + offsets)

    fit = po.fit(model, sampler=Callback(sample_first_mode), seed=1)
    assert [check.name for check in fit.verdict.checks if not check.passed] == ["Modes"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.zeros((10, 4, 3))}, r"points of shape \(10, 4, 3\).*\(4, 10, 3\)"),
        ({"warmup": np.zeros((5, 3))}, r"warmup of shape \(5, 3\).*\(4, any, 3\)"),
        ({"stats": {"energy": np.zeros(10)}}, r"stats\['energy'\] of shape \(10,\)"),
    ],
)
def test_from_points_rejects_wrong_shape(arguments, message):
    def sample(sampler, context):
        valid = {"points": np.zeros((4, 10, 3))}
        return po.SamplerResult.from_points(sampler, context, **valid | arguments)

    with pytest.raises(po.PosterityError, match=message):
        po.fit(MODEL, sampler=Callback(sample), draws=10)


def test_fit_rejects_wrong_return_type():
    with pytest.raises(po.PosterityError, match="returned ndarray"):
        po.fit(MODEL, sampler=Callback(lambda *_: np.zeros((4, 1000, 3))))


def test_fit_rejects_unnamed_sampler():
    class Unnamed(po.Sampler):
        sample = RandomWalk.sample

    with pytest.raises(po.PosterityError, match="has no name"):
        po.fit(MODEL, sampler=Unnamed())


@pytest.mark.parametrize("sampler", ["auto", "independence", "exact"])
def test_fit_computes_diagnostics_once(sampler, monkeypatch):
    calls, compute_table = [], sampler_info.compute_convergence_table

    def count_calls(*arguments):
        calls.append(arguments)
        return compute_table(*arguments)

    monkeypatch.setattr(sampler_info, "compute_convergence_table", count_calls)
    init = {"dist": 0.2} if sampler == "auto" else None
    po.fit(MODEL, sampler=sampler, init=init, seed=1).summary()
    assert len(calls) == 1
