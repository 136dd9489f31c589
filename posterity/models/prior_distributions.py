"""A model's priors as SciPy distributions, with their joint density, draws and rescaling."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from posterity.models.groups.algebra import compute_partial_correlations
from posterity.models.model import Model
from posterity.models.priors import (
    LKJ,
    Beta,
    Cauchy,
    ConditionalNormal,
    Exponential,
    Flat,
    Gamma,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Horseshoe,
    InverseGamma,
    Laplace,
    Normal,
    NormalPriors,
    Prior,
    StudentT,
)
from posterity.models.priors.conjugate import NIG, Jeffreys
from posterity.models.priors.horseshoe_density import compute_horseshoe_log_density
from posterity.models.priors.multivariate import get_external_parents, widen_conditional_priors
from posterity.models.terms.group import get_correlation_labels

_DISTRIBUTIONS: Mapping[type, Callable[..., Any]] = {
    Normal: lambda mean, sd: stats.norm(mean, sd),
    Laplace: lambda loc, scale: stats.laplace(loc, scale),
    StudentT: lambda df, loc, scale: stats.t(df, loc, scale),
    Cauchy: lambda loc, scale: stats.cauchy(loc, scale),
    HalfNormal: lambda sd: stats.halfnorm(scale=sd),
    HalfCauchy: lambda scale: stats.halfcauchy(scale=scale),
    HalfStudentT: lambda df, scale: _half_t(df, scale=scale),
    Exponential: lambda rate: stats.expon(scale=1 / rate),
    Gamma: lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    InverseGamma: lambda shape, scale: stats.invgamma(shape, scale=scale),
    Beta: lambda a, b: stats.beta(a, b),
}
_WIDTH_EXPONENTS = {"sd": 1, "scale": 1, "rate": -1}


class _HalfT(stats.rv_continuous):
    def _logpdf(self, x: np.ndarray, df: float) -> np.ndarray:
        return math.log(2) + stats.t.logpdf(x, df)

    def _pdf(self, x: np.ndarray, df: float) -> np.ndarray:
        return 2 * stats.t.pdf(x, df)

    def _cdf(self, x: np.ndarray, df: float) -> np.ndarray:
        return stats.f.cdf(x**2, 1, df)

    def _sf(self, x: np.ndarray, df: float) -> np.ndarray:
        return 2 * stats.t.sf(x, df)

    def _ppf(self, probability: np.ndarray, df: float) -> np.ndarray:
        return stats.t.isf((1 - probability) / 2, df)


_half_t: Any = _HalfT(a=0, name="half_t")


def to_scipy_distribution(prior: object) -> Any:
    """Return a frozen SciPy distribution; None for a number, a flat prior or a hierarchical one."""
    build_distribution = _DISTRIBUTIONS.get(type(prior))
    return (
        build_distribution(**prior.parameters)
        if build_distribution and isinstance(prior, Prior)
        else None
    )


def get_marginal_priors(model: Model) -> dict[str, Any]:
    """Return the prior of each label that has a proper one in closed form."""
    if isinstance(prior := model.priors, NIG):
        scales = np.sqrt(prior.b / prior.a * np.diag(prior.V))
        rows = zip(model.design.encoder.labels, prior.mean, scales, strict=True)
        return {label: stats.t(2 * prior.a, mean, scale) for label, mean, scale in rows} | {
            "sigma": stats.gengamma(prior.a, -2, scale=math.sqrt(prior.b)),
            "sigma2": stats.invgamma(prior.a, scale=prior.b),
        }
    if isinstance(prior, Jeffreys):
        return {}
    labels, marginals = model.design.encoder.labels, dict(prior)
    normals = _get_normal_priors(model)
    for index, label in enumerate(labels):
        parents = get_external_parents(prior, label, labels)
        if type(prior[label]) is ConditionalNormal and all(
            type(prior[name]) is Normal for name in parents
        ):
            marginals[label] = Normal(normals.marginal_means[index], normals.marginal_sds[index])
    return {
        label: distribution
        for label, label_prior in marginals.items()
        if (distribution := to_scipy_distribution(label_prior)) is not None
    }


def _get_normal_priors(model: Model) -> NormalPriors:
    return NormalPriors.from_priors(model.priors[label] for label in model.design.encoder.labels)


def get_improper_labels(model: Model) -> list[str]:
    if isinstance(model.priors, Mapping):
        return [label for label, prior in model.priors.items() if isinstance(prior, Flat)]
    return list(model.labels) if isinstance(model.priors, Jeffreys) else []


def compute_log_prior(model: Model, draws: pd.DataFrame) -> np.ndarray:
    """Return the log density of the stated priors at each draw. Flat priors count as zero."""
    if isinstance(prior := model.priors, Jeffreys):
        return -np.log(draws["sigma2"].to_numpy())
    if isinstance(prior, NIG):
        variances, cholesky_factor = draws["sigma2"].to_numpy(), np.linalg.cholesky(prior.V)
        offsets = draws[list(model.design.encoder.labels)].to_numpy() - prior.mean
        z_scores = np.linalg.solve(cholesky_factor, offsets.T) / np.sqrt(variances)
        half_log_determinant = np.log(np.diag(cholesky_factor)).sum() + len(
            cholesky_factor
        ) / 2 * np.log(variances)
        log_variance_prior = stats.invgamma.logpdf(variances, prior.a, scale=prior.b)
        return stats.norm.logpdf(z_scores).sum(axis=0) - half_log_determinant + log_variance_prior
    labels, values = model.design.encoder.labels, {**draws, **model.fixed}
    beta = np.array([np.broadcast_to(values[label], len(draws)) for label in labels])
    values |= zip(labels, _get_normal_priors(model).decorrelate(beta), strict=True)
    total = np.zeros(len(draws))
    for label, label_prior in prior.items():
        if isinstance(label_prior, Prior) and not isinstance(label_prior, Horseshoe | LKJ):
            total += label_prior.log_density(values[label])
    if shrunk_labels := [label for label in labels if isinstance(prior[label], Horseshoe)]:
        horseshoes = [prior[label] for label in shrunk_labels]
        total += compute_horseshoe_log_density(horseshoes, draws[shrunk_labels].to_numpy().T)
    return total + _compute_lkj_log_density(model, draws)


def _compute_lkj_log_density(model: Model, draws: pd.DataFrame) -> np.ndarray:
    """Return the sum over group terms of (eta - 1) log det R, without its normalising constant."""
    total = np.zeros(len(draws))
    for term, grouping in zip(model.design.formula.specials, model.design.specials, strict=True):
        labels = get_correlation_labels(grouping) if term.kind == "group" else []
        if labels and isinstance(prior := model.priors[labels[0]], LKJ):
            size = len(grouping.encoder.labels)
            partials = compute_partial_correlations(size, list(draws[labels].to_numpy().T))
            total += (prior.eta - 1) * np.log(np.maximum(1 - np.square(partials), 1e-300)).sum(0)
    return total


def sample_priors(model: Model, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return joint draws of the labels whose priors are proper and have no hyperparameter."""
    if isinstance(prior := model.priors, NIG):
        sigma = get_marginal_priors(model)["sigma"].rvs(count, rng)
        offsets = np.linalg.cholesky(prior.V) @ rng.standard_normal((len(prior.V), count))
        beta = zip(model.design.encoder.labels, prior.mean[:, None] + sigma * offsets, strict=True)
        return {**dict(beta), "sigma": sigma, "sigma2": sigma**2}
    if isinstance(prior, Jeffreys):
        return {}
    draws = {
        name: distribution.rvs(count, rng)
        for name, label_prior in prior.items()
        if (distribution := to_scipy_distribution(label_prior))
    }
    labels, values = model.design.encoder.labels, draws | model.fixed
    conditional = [label for label in labels if isinstance(prior[label], ConditionalNormal)]
    values |= {
        label: rng.normal(prior[label].mean, prior[label].sd, count) for label in conditional
    }
    if conditional and values.keys() >= set(labels):
        gamma = np.array([np.broadcast_to(values[label], count) for label in labels])
        coefficients = dict(zip(labels, _get_normal_priors(model).correlate(gamma), strict=True))
        draws |= {label: coefficients[label] for label in conditional}
    return draws


def widen_priors(model: Model, labels: Collection[str], factor: float) -> Any:
    """Return the model's priors, with those of these labels made `factor` times as wide."""
    if isinstance(prior := model.priors, NIG):
        multipliers = np.where(
            [label in labels for label in model.design.encoder.labels], factor, 1
        )
        b = prior.b * (factor**2 if {"sigma", "sigma2"} & set(labels) else 1)
        return replace(prior, V=prior.V * np.outer(multipliers, multipliers), b=b)
    independent = {
        label: _widen_prior(label_prior, factor)
        for label, label_prior in prior.items()
        if label in labels and isinstance(label_prior, Prior)
    }
    joint = widen_conditional_priors(prior, labels, factor, model.design.encoder.labels)
    return {**prior, **independent, **joint}


def _widen_prior(prior: Prior, factor: float) -> Prior:
    if isinstance(prior, Beta):
        # Keep the mean, and divide the prior sample size a + b by factor^2.
        return Beta(prior.a / factor**2, prior.b / factor**2)
    changes = {
        name: value * factor ** _WIDTH_EXPONENTS[name]
        for name, value in prior.parameters.items()
        if name in _WIDTH_EXPONENTS and value is not None
    }
    return replace(prior, **changes)
