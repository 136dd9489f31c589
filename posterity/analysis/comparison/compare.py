"""`po.compare`: rank models of the same observations by expected log predictive density."""

import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from posterity._utils.display import Displayable
from posterity.analysis.comparison.alignment import Alignment, align_models
from posterity.analysis.comparison.loo import ElpdResult, compute_sum_standard_error
from posterity.analysis.comparison.pointwise import (
    compute_forecast_densities,
    cross_validate_fits,
    refit_on_common_rows,
)
from posterity.analysis.evidence.bayes_factors import BayesFactor, bayes_factor
from posterity.analysis.evidence.marginal_likelihood import get_cached_evidence, require_proper
from posterity.analysis.refitting import require_fit
from posterity.exceptions import PosterityError, PosterityWarning, format_list, get_choice
from posterity.models.walks import WalkRegression
from posterity.workflows.result import Fit

_METHOD_NAMES = {
    "loo": "leave-one-out cross-validation",
    "kfold": "10-fold cross-validation",
    "waic": "WAIC",
    "future": "leave-future-out cross-validation",
}
# The standard error of a smaller difference in elpd is itself unreliable.
_MIN_ELPD_DIFFERENCE = 4.0


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """Models in descending order of elpd. `elpd_diff` is relative to the best, so it is <= 0."""

    fits: Mapping[str, Fit]
    table: pd.DataFrame
    method: str
    pointwise: pd.DataFrame
    """The log predictive density of each row, with a column for each model."""
    problems: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def measure(self) -> str:
        return _METHOD_NAMES[self.method]

    @property
    def headline(self) -> str:
        if not self.ok:
            return "This ranking cannot be relied on yet."
        best, others = self.table.index[0], self.table.iloc[1:]
        similar = others.index[
            ~(-others["elpd_diff"] > np.fmax(2 * others["se_diff"], _MIN_ELPD_DIFFERENCE))
        ]
        if len(similar):
            return f"{best} predicts best, but is not clearly better than {format_list(similar)}."
        runner_up = others.iloc[0]
        return (
            f"{best} predicts clearly best: {-runner_up['elpd_diff']:,.1f} ahead of "
            f"{others.index[0]} in elpd, with a standard error of {runner_up['se_diff']:,.1f}."
        )

    @property
    def by_evidence(self) -> BayesFactor | None:
        """The Bayes factor between the two models of highest evidence; None if fewer have one."""
        names = self.table["log_evidence"].dropna().nlargest(2).index.tolist()
        return (
            bayes_factor(*(self.fits[name] for name in names), names=names)
            if len(names) > 1
            else None
        )

    def __repr__(self) -> str:
        formatters = dict.fromkeys(["evidence_error", "probability"], "{:.3f}".format)
        table = self.table.to_string(
            float_format="{:.2f}".format, formatters=formatters, na_rep="-"
        )
        lines = [f"Ranked by {self.measure}. {self.headline}"]
        lines += [f"Problem: {problem}" for problem in self.problems]
        notes = list(self.notes)
        if factor := self.by_evidence:
            lines.append(factor.headline)
            notes += factor.remarks
        return "\n".join([table, "", *lines, *(f"Note: {note}" for note in dict.fromkeys(notes))])


def compare(
    fits: Mapping[str, Fit],
    *,
    method: str | None = None,
    prior: Mapping[str, float] | None = None,
    start: Any = None,
    executor: Executor | None = None,
) -> Comparison:
    """Rank fits of the same rows by elpd, and tabulate their marginal likelihoods.

    The table has `elpd` and `se`, `elpd_diff` and `se_diff`, the stacking `weight`, and where they
    are defined `log_evidence`, `evidence_error` and the posterior `probability`.

    Parameters
    ----------
    method
        ``"loo"``, ``"kfold"``, ``"waic"``, or ``"future"``, which models with walks must use.
    prior
        The models' prior probabilities by name, or numbers in proportion; by default equal.
    start
        For ``"future"``, the first time to predict.
    executor
        Runs the refits of LOO or K-fold.

    Examples
    --------
    >>> formulas = {"line": "dist ~ speed", "curve": "dist ~ poly(speed, 2)"}
    >>> po.compare({name: po.fit(po.model(f, "data/cars.csv")) for name, f in formulas.items()})
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise PosterityError("po.compare takes two or more fits by name: {'a': fit_a, 'b': fit_b}.")
    models = {n: require_fit(f, "po.compare").formula_model("po.compare") for n, f in fits.items()}
    has_walks = any(isinstance(model, WalkRegression) for model in models.values())
    method = method or ("future" if has_walks else "loo")
    get_choice("method", method, _METHOD_NAMES)
    if start is not None and method != "future":
        raise PosterityError("start applies only to method='future'.")
    log_prior = _compute_log_prior(prior, list(fits))
    fits, refit_notes = refit_on_common_rows(fits) if method == "future" else (fits, [])
    models = {name: fit.model for name, fit in fits.items()}
    alignments = align_models(models)
    with warnings.catch_warnings(action="ignore", category=PosterityWarning):
        if method == "future":
            densities, problems, notes = compute_forecast_densities(fits, alignments, start)
        else:
            results, problems, notes = cross_validate_fits(fits, alignments, method, executor)
            densities = {name: result.pointwise.to_numpy() for name, result in results.items()}
    reference_model, notes = next(iter(models.values())), refit_notes + notes
    pointwise = pd.DataFrame(
        {
            name: (values + alignments[name].log_jacobian)[alignments[name].order]
            for name, values in densities.items()
        },
        reference_model.design.fitted.index,
    )
    is_predicted = pointwise.notna().all(axis=1).to_numpy() | (method != "future")
    if method == "kfold":
        table = _rank_fold_terms(results, alignments)
    else:
        table = _rank_models(
            pointwise[is_predicted], reference_model.outcomes.frequencies[is_predicted]
        )
    table = table.join(_tabulate_evidence(fits, alignments, log_prior, notes))
    if any(alignment.scale for alignment in alignments.values()):
        table["scale"] = [
            alignments[n].scale or models[n].design.response_name for n in table.index
        ]
        notes += [
            f"Densities were put on the scale of {a.scale}." for a in alignments.values() if a.scale
        ]
    if problems:
        warnings.warn(" ".join(problems), PosterityWarning, stacklevel=2)
    ranked_fits = {name: fits[name] for name in table.index}
    rows = pointwise.loc[is_predicted, table.index]
    return Comparison(
        ranked_fits, table, method, rows, tuple(problems), tuple(dict.fromkeys(notes))
    )


def _rank_fold_terms(
    results: Mapping[str, ElpdResult], alignments: Mapping[str, Alignment]
) -> pd.DataFrame:
    """Rank by each (row, fold) pair: a weighted row's mean density would understate the errors."""
    row_indices, counts, _ = next(iter(results.values())).terms
    densities = {
        name: result.terms.elpd + alignments[name].log_jacobian[row_indices]
        for name, result in results.items()
    }
    return _rank_models(pd.DataFrame(densities), counts)


def _rank_models(pointwise: pd.DataFrame, counts: np.ndarray) -> pd.DataFrame:
    """Tabulate elpd and stacking weights from `pointwise` (rows, models) and `counts` (rows,)."""
    values = pointwise.to_numpy()
    differences = values - values[:, [np.argmax(counts @ values)]]
    columns = {
        "elpd": counts @ values,
        "se": [compute_sum_standard_error(column, counts) for column in values.T],
        "elpd_diff": counts @ differences,
        "se_diff": [compute_sum_standard_error(column, counts) for column in differences.T],
        "weight": compute_stacking_weights(values, counts),
    }
    table = pd.DataFrame(columns, pointwise.columns)
    return table.sort_values("elpd", ascending=False, kind="stable")


def compute_stacking_weights(pointwise: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the stacking weights, of shape (models,) (Yao et al. 2018).

    They maximise sum_i counts[i] log(sum_k w[k] exp(pointwise[i, k])) over the simplex.

    Parameters
    ----------
    pointwise
        Held-out log predictive densities, of shape (rows, models).
    counts
        Frequency weights, of shape (rows,).
    """
    densities = np.exp(pointwise - pointwise.max(axis=1, keepdims=True))
    row_weights = counts / counts.sum()

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # The `weights.sum()` term makes the optimum sum to 1 without an equality constraint.
        mixture_density = densities @ weights + 1e-300
        return weights.sum() - row_weights @ np.log(mixture_density), 1 - (
            row_weights / mixture_density
        ) @ densities

    model_count, options = densities.shape[1], {"ftol": 1e-15, "gtol": 1e-10}
    initial_weights, bounds = np.full(model_count, 1 / model_count), [(1e-12, None)] * model_count
    weights = minimize(
        compute_loss, initial_weights, jac=True, bounds=bounds, options=options
    ).x.round(9)
    return weights / weights.sum()


def _compute_log_prior(prior: Mapping[str, float] | None, names: list[str]) -> pd.Series:
    prior = dict.fromkeys(names, 1.0) if prior is None else prior
    is_complete = isinstance(prior, Mapping) and set(prior) == set(names)
    if not is_complete or not all(isinstance(p, Real) and 0 < p < np.inf for p in prior.values()):
        raise PosterityError(f"prior must give a positive number for each of {format_list(names)}.")
    return np.log(pd.Series(prior, dtype=float))


def _tabulate_evidence(
    fits: Mapping[str, Fit],
    alignments: Mapping[str, Alignment],
    log_prior: pd.Series,
    notes: list[str],
) -> pd.DataFrame:
    """Tabulate log evidence and posterior probability, appending any failures to `notes`."""
    table = pd.DataFrame(np.nan, list(fits), ["log_evidence", "evidence_error", "probability"])
    for name, fit in fits.items():
        try:
            require_proper(fit.model)
            estimate = get_cached_evidence(fit)
        except PosterityError as error:
            notes.append(f"{name} has no evidence. {str(error).split('. ')[0]}.")
        else:
            table.loc[name] = estimate.log + alignments[name].total, estimate.error, np.nan
    if table["log_evidence"].notna().all():
        table["probability"] = softmax(table["log_evidence"] + log_prior[table.index])
    return table
