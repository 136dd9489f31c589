"""`po.evidence`: the log marginal likelihood, in closed form or by Monte Carlo."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import cached

from posterity._utils.display import Displayable
from posterity._utils.parallel import limit_blas_threads
from posterity._utils.progress import Progress
from posterity.analysis.evidence.estimators import (
    EstimationError,
    EvidenceEstimate,
    estimate_by_bridge_sampling,
    estimate_by_importance_sampling,
)
from posterity.analysis.refitting import fit_variant, require_converged
from posterity.exceptions import PosterityError, format_list, get_choice
from posterity.inference.context import SamplingContext
from posterity.inference.plan import plan_inference
from posterity.inference.settings import Settings
from posterity.inference.target import ModelTarget, Target
from posterity.models.model import Model
from posterity.models.prior_distributions import get_improper_labels
from posterity.workflows.result import Fit

_METHODS = {
    "auto": ("bridge", "importance"),
    "exact": (),
    "bridge": ("bridge",),
    "importance": ("importance",),
}


@dataclass(frozen=True, repr=False)
class Evidence(Displayable):
    """The log marginal likelihood, log p(y), of a model."""

    log_evidence: float
    error: float
    """The Monte Carlo standard error of `log_evidence`; 0 for a closed form."""
    method: str
    notes: tuple[str, ...]
    fit: Fit | Model = field(compare=False)

    @property
    def headline(self) -> str:
        error = f" ± {self.error:.2g}" if self.error else ""
        return f"Log evidence: {self.log_evidence:.3f}{error} ({self.method})"

    def __repr__(self) -> str:
        return "\n".join([self.headline, *(f"Note: {note}" for note in self.notes)])


def evidence(fit: Fit | Model, *, method: str = "auto", seed: int | None = None) -> Evidence:
    """Return the log marginal likelihood; raise for improper priors or unreliable estimates.

    Parameters
    ----------
    fit
        A fit from any sampler; or an unfitted model, if importance sampling succeeds for it.
    method
        ``"exact"``, ``"bridge"`` or ``"importance"``. ``"auto"`` takes the first that works.
    seed
        By default the fit's own.

    Examples
    --------
    >>> po.evidence(po.fit(po.model("dist ~ speed", "data/cars.csv"), seed=1)).log_evidence
    """
    if not isinstance(fit, Fit | Model):
        raise PosterityError(f"po.evidence takes a fit or a model, not {type(fit).__name__}.")
    model = fit.model if isinstance(fit, Fit) else fit
    require_proper(model)
    result, notes = estimate_evidence(fit, method, seed), []
    if isinstance(model, Model) and model.defaulted:
        notes.append(
            f"The priors of {format_list(sorted(model.defaulted))} are defaults, scaled from the "
            "data, and evidence depends on their width. po.bayes_factor shows how much."
        )
    return Evidence(result.log, result.error, result.method, tuple(notes), fit)


def estimate_evidence(
    source: Fit | Model, method: str = "auto", seed: int | None = None
) -> EvidenceEstimate:
    """Return log of the integral of likelihood times prior. A flat prior has density 1 here.

    That arbitrary constant cancels in a ratio of models that share the flat prior.
    """
    estimators = get_choice("method", method, _METHODS)
    fit, model = (source, source.model) if isinstance(source, Fit) else (None, source)
    if method == "exact" or (method == "auto" and _has_closed_form(model)):
        return _compute_exact_evidence(model)
    if fit is not None:
        require_converged(fit, "Evidence")
    elif method == "bridge":
        raise PosterityError("Bridge sampling needs draws. Give it po.fit(model).")
    settings = Settings.from_arguments(
        1, 1, None, 1, None, fit.seed if fit and seed is None else seed
    )
    context = plan_inference(model, settings, Progress(False))
    failures = []
    with limit_blas_threads():
        for name in estimators if fit else ("importance",):
            try:
                return _ESTIMATORS[name](context, fit)
            except EstimationError as failure:
                failures.append(f"{name} sampling failed, since {failure}")
    advice = "Fit again with more draws" if fit else "Give it po.fit(model)"
    raise EstimationError(
        f"The evidence could not be estimated: {'; '.join(failures)}. {advice}, or rank models "
        "with po.compare, which needs none."
    )


@cached(WeakKeyDictionary(), key=lambda fit: fit)
def get_cached_evidence(fit: Fit) -> EvidenceEstimate:
    """Return `estimate_evidence(fit)`, cached for the lifetime of `fit`."""
    return estimate_evidence(fit)


def estimate_variant_evidence(model: Model, reference_fit: Fit) -> EvidenceEstimate:
    """Estimate the evidence of `model`, fitting it only if importance sampling fails."""
    try:
        return estimate_evidence(model, seed=reference_fit.seed)
    except EstimationError:
        return estimate_evidence(fit_variant(reference_fit, model))


def require_proper(model: Any) -> None:
    """Raise unless `model` has a normalised prior."""
    if model is None:
        raise PosterityError("A saved fit does not keep a PyMC model, which evidence needs.")
    if not isinstance(model, Model):
        from posterity.analysis.evidence.pymc_models import require_normalized

        require_normalized(model)
    elif labels := get_improper_labels(model):
        raise PosterityError(
            f"The prior of {format_list(labels)} is improper (flat, or Jeffreys'). Its normalising "
            "constant is arbitrary, and so would be the evidence and any Bayes factor. Use a "
            "proper prior, such as Normal(0, 10) or NIG(0, 100, 3, 100), or rank the models with "
            "po.compare."
        )


def get_unconstrained_draws(fit: Fit, target: Target) -> np.ndarray:
    """Return the draws in `target`'s unconstrained space, of shape (chains, draws, parameters)."""
    if "whitened" in fit.latent:
        return fit.latent["whitened"]
    if fit.latent:
        raise EstimationError(
            "the fit stores its walk paths, and not their unconstrained parameters"
        )
    if not isinstance(target, ModelTarget):
        from posterity.analysis.evidence.pymc_models import compute_unconstrained_draws

        return compute_unconstrained_draws(fit)
    if missing_labels := [label for label in target.labels if label not in fit.labels]:
        raise EstimationError(f"the fit keeps no draws of {format_list(missing_labels, 3)}")
    columns = [fit.labels.index(label) for label in target.labels]
    return target.natural_transform.to_unconstrained(fit.chains.values[:, :, columns])


def _run_bridge_sampling(context: SamplingContext, fit: Fit) -> EvidenceEstimate:
    return estimate_by_bridge_sampling(
        context.target,
        get_unconstrained_draws(fit, context.target),
        context.settings.create_rng("bridge"),
    )


_ESTIMATORS: dict[str, Callable[..., EvidenceEstimate]] = {
    "bridge": _run_bridge_sampling,
    "importance": lambda context, fit: estimate_by_importance_sampling(context),
}


def _has_closed_form(model: Any) -> bool:
    return isinstance(model, Model) and not model.explain_no_closed_form()


def _compute_exact_evidence(model: Any) -> EvidenceEstimate:
    if not _has_closed_form(model):
        raise PosterityError("This model's evidence has no closed form. Use method='auto'.")
    exact = model.exact()
    if not get_improper_labels(model) and hasattr(exact, "log_evidence"):
        return EvidenceEstimate(float(exact.log_evidence), 0.0, "closed form")
    # p(y) = p(y | theta) p(theta) / p(theta | y) at any theta (Chib 1995); here a central one.
    target, covariance_factor = ModelTarget(model), exact.solution.covariance_factor
    values, variance = dict(exact.mean), 1.0
    log_posterior = -np.linalg.slogdet(covariance_factor).logabsdet
    if "sigma2" in target.labels:
        values["sigma2"] = variance = exact.b / exact.a
        log_posterior += exact.marginal("sigma2").distribution.logpdf(variance) + np.log(variance)
    log_posterior -= len(covariance_factor) / 2 * np.log(2 * np.pi * variance)
    point = target.natural_transform.to_unconstrained(
        np.array([[values[label] for label in target.labels]])
    )
    return EvidenceEstimate(
        float(target.density.logp(point)[0] - log_posterior), 0.0, "closed form"
    )
