"""Advice for a fit that fails its verdict: the likely cause, and the call to run next."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from posterity.diagnostics.causes import MixingCauses, round_up
from posterity.diagnostics.checks import MIXING_CHECKS
from posterity.diagnostics.diagnosis import Diagnosis
from posterity.exceptions import PosterityError, format_list
from posterity.inference.samplers import NUTS, SAMPLERS, resolve_sampler
from posterity.models.builder import get_written_priors
from posterity.models.builder import model as build_model
from posterity.models.model import Model
from posterity.models.parameters import ParameterBlock
from posterity.models.priors import (
    ConditionalNormal,
    Horseshoe,
    Normal,
    NormalPriors,
    Prior,
    round_significant,
)
from posterity.workflows.reproduction import format_model_call
from posterity.workflows.result import Fit
from posterity.workflows.storage.model_record import get_formula_table

_AUTOMATIC_SAMPLERS = ("exact", "independence", "nuts")
_COORDINATEWISE_SAMPLERS = ("mwg", "amwg", "metropolis", "slice")
_SAMPLER_FAILURE_CHECKS = {"Finite draws", "Moving chains", "Distinct chains", "Proposal"}
_HAMILTONIAN_CHECKS = {"Divergences", "Tree depth", "Energy (BFMI)"}
_HANDLED_CHECKS = {
    *MIXING_CHECKS,
    *_SAMPLER_FAILURE_CHECKS,
    *_HAMILTONIAN_CHECKS,
    "Draws per chain",
    "Modes",
}
# A prior this many times wider than the default is called vague.
_VAGUE_WIDTH_RATIO = 3


def build_advice(fit: Fit, verdict: Diagnosis) -> tuple[str, ...]:
    """Return the remedy for the root cause first, followed by any alternatives."""
    failed = [check for check in verdict.checks if not check.passed]
    names = {check.name for check in failed}
    steps = list(_suggest_remedies(fit, verdict, names)) if names & _HANDLED_CHECKS else []
    return (*steps, *(check.advice for check in failed if check.name not in _HANDLED_CHECKS))


def _suggest_remedies(fit: Fit, verdict: Diagnosis, failed: set[str]) -> Iterator[str]:
    if "Modes" in failed:
        yield _suggest_refit(
            fit,
            "Small steps cannot weigh several modes. Jump between them",
            sampler="independence(fall_back=False)",
        )
    elif failed & _SAMPLER_FAILURE_CHECKS:
        yield _suggest_other_sampler(fit, f"The {fit.sampler} sampler does not suit this posterior")
    elif failed & _HAMILTONIAN_CHECKS:
        yield from _suggest_hamiltonian_remedies(fit, verdict, failed)
    elif fit.settings.chains < 2:
        draws = verdict.causes.draws // 4 if verdict.causes else 0
        reason = "One chain has nothing to be compared with. Take four"
        draw_options = {"draws": round_up(draws)} if draws > max(fit.settings.draws, 1000) else {}
        yield _suggest_refit(fit, reason, chains=4, **draw_options)
    elif verdict.causes:
        yield from _suggest_mixing_remedies(fit, verdict.causes)
    else:
        yield _suggest_refit(fit, "The chains are too short to judge. Take more draws", draws=1000)


def _suggest_hamiltonian_remedies(fit: Fit, verdict: Diagnosis, failed: set[str]) -> Iterator[str]:
    if fit.sampler != "nuts":
        yield _suggest_refit(fit, "Let NUTS choose the steps and the paths' length", sampler="nuts")
        return
    nuts = resolve_sampler(fit.run.runner)
    assert isinstance(nuts, NUTS)
    target_accept, depth = fit.run.details["target acceptance"], nuts.max_treedepth
    if "Divergences" in failed and target_accept < 0.99:
        reason = "The steps are too long where the posterior curves most. Shorten them"
        yield _suggest_refit(
            fit, reason, sampler=f"nuts(target_accept=0.99, max_treedepth={max(depth, 12)})"
        )
    elif "Tree depth" in failed and depth < 14:
        options = f"target_accept={target_accept}, " if target_accept > 0.8 else ""
        sampler = f"nuts({options}max_treedepth={max(depth + 2, 10)})"
        yield _suggest_refit(fit, "Paths end before they turn. Allow longer ones", sampler=sampler)
    yield _suggest_tighter_priors(fit, verdict.faulty or list(fit.labels)) or (
        "If that is how the posterior is shaped, no setting fixes it: tighten the priors on scales "
        "and heavy tails, or write the model in non-centred form."
    )


def _suggest_mixing_remedies(fit: Fit, causes: MixingCauses) -> Iterator[str]:
    slowest = format_list(causes.labels, 3)
    if causes.burn_in:
        tune = 2 * (fit.run.tune + causes.burn_in * fit.settings.thin)
        reason = (
            f"The first {causes.burn_in:,} draws of {slowest} still show where the chains started. "
            "Warm up for longer"
        )
        yield _suggest_refit(fit, reason, tune=tune)
    elif causes.ridge and fit.sampler in _COORDINATEWISE_SAMPLERS:
        reason = (
            f"{causes.ridge_description}, and {fit.sampler} can only step across it. Step along it"
        )
        yield _suggest_refit(fit, reason, sampler="afss")
        yield from filter(None, [_suggest_centering(fit, causes)])
    elif causes.disagreement and fit.sampler in _AUTOMATIC_SAMPLERS:
        yield (
            f"{causes.disagreement}, so the posterior may have several modes, which more draws "
            "will not fix. Look at po.plots.trace(fit), and rule the unwanted ones out with "
            "tighter priors."
        )
    elif fit.sampler not in _AUTOMATIC_SAMPLERS and (
        causes.disagreement or causes.efficiency < 0.02
    ):
        yield _suggest_other_sampler(
            fit, causes.disagreement or f"{fit.sampler} barely moves {slowest}"
        )
    else:
        yield _suggest_more_draws(fit, f"The chains are too short for {slowest}", causes)
    if (
        causes.is_slow
        and not causes.burn_in
        and (prior_advice := _suggest_tighter_priors(fit, causes.labels))
    ):
        yield prior_advice


def _suggest_more_draws(fit: Fit, reason: str, causes: MixingCauses) -> str:
    if fit.sampler not in SAMPLERS or fit.model is None:
        return _suggest_refit(fit, f"{reason}. Take more", draws=causes.draws)
    extra_draws = causes.draws - fit.settings.draws
    return f"{reason}. Take more (--draws {causes.draws}). Run: fit = fit.extend({extra_draws})"


def _suggest_other_sampler(fit: Fit, reason: str) -> str:
    if getattr(fit.model, "discrete_value_vars", None):
        return (
            f"{reason}. Sum the discrete variables out (pm.Mixture does), and use sampler='auto'."
        )
    alternatives = {"exact": "nuts", "independence": "nuts", "nuts": "afss"}
    return _suggest_refit(
        fit, f"{reason}. Try another", sampler=alternatives.get(fit.sampler, "auto")
    )


def _suggest_refit(fit: Fit, reason: str, **changes: Any) -> str:
    flags = " ".join(
        f"--{name} {value!r}" if "(" in str(value) else f"--{name} {value}"
        for name, value in changes.items()
    )
    # A PyMC model is not saved with its fit, so the user's own must be named.
    model = "model" if fit.model is None else "fit.model"
    return f"{reason} ({flags}). Run: {_format_fit_call(fit, model, changes)}"


def _format_fit_call(fit: Fit, model: str, changes: Mapping[str, Any]) -> str:
    """Format `po.fit` with the fit's settings, except those that alone would fail a verdict."""
    settings = fit.settings
    options: dict[str, Any] = {"sampler": _format_sampler(fit)}
    if settings.chains > 4:
        options["chains"] = settings.chains
    if settings.draws > 1000:
        options["draws"] = settings.draws
    if "sampler" not in changes:
        options |= {"thin": settings.thin} if settings.thin > 1 else {}
        options |= {} if settings.tune is None else {"tune": settings.tune}
    options |= {name: repr(value) for name, value in changes.items()} | {"seed": settings.seed}
    return (
        f"fit = po.fit({model}, {', '.join(f'{name}={value}' for name, value in options.items())})"
    )


def _format_sampler(fit: Fit) -> str:
    if fit.sampler not in SAMPLERS:
        return fit.run.runner
    with suppress(PosterityError):
        if resolve_sampler(fit.run.runner) != resolve_sampler(fit.sampler):
            return f"po.{fit.run.runner}"
    return repr(fit.sampler)


def _suggest_centering(fit: Fit, causes: MixingCauses) -> str | None:
    """Suggest centring if the ridge is between the intercept and a column that appears once."""
    assert causes.ridge
    first, column, _ = causes.ridge
    if first != "Intercept" or not isinstance(fit.model, Model) or not column.isidentifier():
        return None
    formula, label = fit.model.formula, f"center({column})"
    if len(re.findall(rf"\b{column}\b", formula)) != 1:
        return None
    priors = get_written_priors(fit.model)
    if isinstance(priors, Mapping):
        priors = {label if key == column else key: prior for key, prior in priors.items()}
    formula, count = re.subn(rf"(?<=[~+])(\s*){column}(?=\s*(\+|$))", rf"\1{label}", formula)
    reason = (
        f"Or remove the ridge by centring {column}. The intercept, and its prior, are then for the "
        f"mean {column}"
    )
    return _suggest_model(fit, reason, formula, priors) if count else None


def _suggest_tighter_priors(fit: Fit, labels: list[str]) -> str | None:
    """Suggest default priors where a vague prior, not the data, sets a failed parameter's width."""
    model = fit.model
    if not isinstance(model, Model) or not isinstance(model.priors, Mapping):
        return None
    changes = {}
    for block in (
        candidate
        for candidate in model.blocks
        if not (candidate.is_effect or candidate.is_correlation)
    ):
        with suppress(PosterityError):
            for label, default in zip(block.labels, _get_marginal_defaults(block), strict=True):
                prior = model.priors[label]
                if not isinstance(prior, Prior) or isinstance(prior, Horseshoe | ConditionalNormal):
                    continue  # it has no width of its own
                is_vague = prior.width > _VAGUE_WIDTH_RATIO * default.width
                if is_vague and label in labels and fit.chains[label].std() > default.width:
                    changes[label] = default
    reason = (
        f"Or, since the data barely limit {format_list(changes)} and the priors are vague, use "
        "tighter priors in the data's units. That changes the model, so check that you believe them"
    )
    return (
        _suggest_model(fit, reason, model.formula, get_written_priors(model) | changes)
        if changes
        else None
    )


def _get_marginal_defaults(block: ParameterBlock) -> Sequence[Prior]:
    """Return the block's default priors in a form that a user can write."""
    defaults = block.build_defaults()
    if not isinstance(defaults[0], ConditionalNormal):
        return defaults
    normals = NormalPriors.from_priors(defaults)
    pairs = zip(normals.marginal_means, normals.marginal_sds, strict=True)
    return [Normal(round_significant(mean), round_significant(sd)) for mean, sd in pairs]


def _suggest_model(fit: Fit, reason: str, formula: str, priors: Any) -> str | None:
    """Return advice to fit the changed model; None if that model cannot be built."""
    try:
        model = build_model(
            formula, get_formula_table(fit.model), priors=priors, **fit.model.options
        )
    except PosterityError:
        return None
    call = re.sub(r",?\n *(?=[)}])|(?<=[({])\n *", "", format_model_call(model))
    return f"{reason}. Run: {re.sub(r'\n *', ' ', call)}; {_format_fit_call(fit, 'model', {})}"
