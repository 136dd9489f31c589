"""Helpers for analyses that validate a fit, or fit variants of its model."""

import warnings
from typing import Any

from posterity.exceptions import PosterityError, PosterityWarning
from posterity.models.model import Model
from posterity.workflows.fit import fit as fit_model
from posterity.workflows.result import Fit


def require_fit(fit: Any, caller: str) -> Fit:
    if not isinstance(fit, Fit):
        hint = " Call po.fit(model) first." * isinstance(fit, Model)
        raise PosterityError(f"{caller} takes a fit, not {type(fit).__name__}.{hint}")
    return fit


def require_converged(fit: Fit, purpose: str) -> None:
    if not (verdict := fit.verdict).ok:
        raise PosterityError(
            f"{purpose} needs chains that passed their checks, and these did not. "
            f"{' '.join([*verdict.problems, *verdict.advice])}"
        )


def get_convergence_warnings(fit: Fit) -> list[str]:
    """Return a warning if the verdict failed, for analyses that still report a result."""
    return [] if fit.verdict.ok else [f"The chains did not pass. {fit.verdict.problems[0]}"]


def fit_without_warnings(model: Model, **settings: Any) -> Fit:
    """Fit with no progress bar and no warning. The caller must check the verdict."""
    with warnings.catch_warnings(action="ignore", category=PosterityWarning):
        return fit_model(model, progress=False, **settings)


def get_refit_settings(fit: Fit) -> dict[str, Any]:
    """Return the arguments of `po.fit` that sample a variant of the model at the same length."""
    return {
        # A variant probably needs the same NUTS options, such as a smaller step size.
        "sampler": fit.run.runner if fit.sampler == "nuts" else "auto",
        "chains": max(fit.settings.chains, 2),
        "draws": fit.settings.draws,
        "thin": fit.settings.thin,
    }


def fit_variant(fit: Fit, model: Model, seed: int | None = None) -> Fit:
    return fit_without_warnings(
        model, **get_refit_settings(fit), seed=fit.seed if seed is None else seed
    )
