"""Out-of-sample predictive accuracy by PSIS-LOO and WAIC."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.parallel import map_tasks
from posterity.analysis.comparison.held_out import compute_exact_loo
from posterity.analysis.refitting import get_convergence_warnings, require_fit
from posterity.diagnostics import psis
from posterity.diagnostics.intervals import compute_moments
from posterity.exceptions import PosterityError, PosterityWarning
from posterity.inference.settings import validate_integer
from posterity.io.cells import format_rows
from posterity.models.model import Model
from posterity.models.walks import WalkRegression
from posterity.numerics.tiles import gather_rows
from posterity.workflows.result import Fit

_MAX_WAIC_PENALTY = 0.4
_NEGLIGIBLE_INFLUENCE = 0.005


class ElpdTerms(NamedTuple):
    """The terms of an elpd: `counts` observations of each listed row have log density `elpd`."""

    row_indices: np.ndarray
    counts: np.ndarray
    elpd: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class ElpdResult(Displayable):
    """An estimate of the expected log predictive density (elpd). Higher is better."""

    fit: Fit
    method: str
    rows: pd.DataFrame
    """`elpd` and `p_eff` of each fitted row, under the table's own index; for LOO, `pareto_k`."""
    problems: tuple[str, ...]
    notes: tuple[str, ...] = ()
    fold_terms: ElpdTerms | None = None
    """For K-fold, where a weighted row has a different density in each fold that holds it."""

    @property
    def terms(self) -> ElpdTerms:
        weights = self.fit.model.outcomes.frequencies
        return self.fold_terms or ElpdTerms(np.arange(len(weights)), weights, self.pointwise.values)

    @property
    def pointwise(self) -> pd.Series:
        """The elpd of each row; for a weighted row, that of one observation."""
        return self.rows["elpd"]

    @property
    def elpd(self) -> float:
        return float(self.pointwise @ self.fit.model.outcomes.frequencies)

    @property
    def se(self) -> float:
        """The standard error of `elpd` over samples of observations."""
        return compute_sum_standard_error(self.terms.elpd, self.terms.counts)

    @property
    def p_eff(self) -> float:
        """The effective number of parameters: in-sample log predictive density minus `elpd`."""
        return float(self.rows["p_eff"] @ self.fit.model.outcomes.frequencies)

    @property
    def deviance(self) -> float:
        """-2 elpd: the scale on which WAIC and LOOIC are usually quoted."""
        return -2 * self.elpd

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def table(self) -> pd.DataFrame:
        row = {name: getattr(self, name) for name in ("elpd", "se", "p_eff", "deviance")}
        return pd.DataFrame([row], [self.method])

    @property
    def headline(self) -> str:
        return (
            f"{self.method}: elpd {self.elpd:,.2f} (se {self.se:,.2f}), or {self.deviance:,.2f} as "
            f"a deviance, with {self.p_eff:,.1f} effective parameters."
        )

    def __repr__(self) -> str:
        lines = [self.headline, *(f"Problem: {problem}" for problem in self.problems)]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def compute_sum_standard_error(values: np.ndarray, counts: np.ndarray) -> float:
    """Return sqrt(n var(values)), where n = sum(counts); NaN if n < 2.

    `values` and their frequency weights `counts` both have shape (terms,).
    """
    observation_count = counts.sum()
    if observation_count < 2:
        return np.nan
    return float(
        np.sqrt(
            observation_count
            / (observation_count - 1)
            * (counts @ (values - counts @ values / observation_count) ** 2)
        )
    )


def loo(fit: Fit, *, refits: int = 20, executor: Executor | None = None) -> ElpdResult:
    """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

    Parameters
    ----------
    refits
        The maximum number of exact LOO refits, one for each row with a high Pareto k. If more
        rows need one, the result is not `.ok`, and a warning is issued.
    executor
        Runs the refits.

    Examples
    --------
    >>> po.loo(po.fit(po.model("dist ~ speed", "data/cars.csv"), seed=1)).elpd
    """
    model, refits = require_static_model(fit, "po.loo"), validate_integer("refits", refits, least=0)
    draw_count = fit.settings.chains * fit.settings.draws
    relative_efficiency = float(
        np.nan_to_num(fit.summary()["ess_bulk"].mean() / draw_count, nan=1).clip(0.1, 1)
    )
    tiles = model.pointwise(
        fit.values,
        fit.seed,
        lambda _, log_likelihood: np.column_stack(
            psis.compute_psis_loo(log_likelihood, relative_efficiency)
        ),
    )
    elpd, in_sample_lpd, pareto_k = gather_rows(tiles, len(model.response), 3).T
    threshold, index = psis.compute_pareto_k_threshold(draw_count), model.design.fitted.index
    # A row with probability near 1 has heavy-tailed importance ratios, but all are close to 1.
    is_influential = (pareto_k > threshold) & ~(in_sample_lpd - elpd < _NEGLIGIBLE_INFLUENCE)
    is_refitted = np.zeros(len(elpd), dtype=bool)
    if 0 < is_influential.sum() <= refits and fit.verdict.ok:
        tasks = np.flatnonzero(is_influential).tolist()
        compute_row_elpd = partial(compute_exact_loo, fit)
        exact_elpd = np.array(
            [
                *map_tasks(
                    compute_row_elpd,
                    tasks,
                    executor,
                    stage="Refitting",
                    rescue=_convert_error_to_nan,
                )
            ]
        )
        is_refitted[is_influential] = np.isfinite(exact_elpd)
        elpd[is_refitted] = exact_elpd[np.isfinite(exact_elpd)]
    problems, notes = get_convergence_warnings(fit), []
    if (is_unreliable := is_influential & ~is_refitted).any():
        advice = f"po.loo(fit, refits={is_influential.sum()}) or " * bool(
            is_influential.sum() > refits
        )
        problems.append(
            f"Pareto k is over {threshold:.2g} in {format_rows(index[is_unreliable])}, "
            f"so the estimate is probably too high. Use {advice}po.kfold(fit)."
        )
    if is_refitted.any():
        notes.append(
            f"Influential observations (Pareto k over {threshold:.2g}) in "
            f"{format_rows(index[is_refitted])} were each evaluated by an exact LOO refit."
        )
    rows = {
        "elpd": elpd,
        "p_eff": in_sample_lpd - elpd,
        "pareto_k": pareto_k,
        "refitted": is_refitted,
    }
    return build_elpd_result(fit, "LOO", rows, problems, notes)


def waic(fit: Fit) -> ElpdResult:
    """Return WAIC: sum_i (log mean_s p(y_i | theta_s) - var_s log p(y_i | theta_s)).

    `.deviance` is on the usual scale of Watanabe's criterion. `po.loo` is more reliable.
    """
    model = require_static_model(fit, "po.waic")

    def compute_lpd_and_penalty(_: np.ndarray, log_likelihood: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [psis.log_mean_exp(log_likelihood), compute_moments(log_likelihood, ddof=1)[1]]
        )

    in_sample_lpd, penalty = gather_rows(
        model.pointwise(fit.values, fit.seed, compute_lpd_and_penalty), len(model.response), 2
    ).T
    problems = get_convergence_warnings(fit)
    if (is_unreliable := ~(penalty <= _MAX_WAIC_PENALTY)).any():
        problems.append(
            f"WAIC's penalty is over {_MAX_WAIC_PENALTY} in "
            f"{format_rows(model.design.fitted.index[is_unreliable])}, "
            "where it is unreliable. Use po.loo."
        )
    return build_elpd_result(
        fit, "WAIC", {"elpd": in_sample_lpd - penalty, "p_eff": penalty}, problems
    )


def require_static_model(fit: Fit, caller: str) -> Model:
    """Return the fit's model, or raise if its rows cannot be held out individually."""
    model = require_fit(fit, caller).formula_model(caller)
    if isinstance(model, WalkRegression):
        raise PosterityError(
            f"{caller} would let a model with walks predict each row from later ones, which "
            "overstates its accuracy. Use po.leave_future_out(fit), as po.compare does."
        )
    model.require_rows(caller)
    if not len(model.response) or fit.settings.chains * fit.settings.draws < psis.MIN_DRAWS:
        raise PosterityError(f"{caller} needs at least one row and {psis.MIN_DRAWS} draws.")
    return model


def _convert_error_to_nan(task: int, error: Exception) -> float:
    if not isinstance(error, PosterityError):
        raise error
    return np.nan


def build_elpd_result(
    fit: Fit, method: str, columns: dict[str, Any], problems: list[str], notes: Sequence[str] = ()
) -> ElpdResult:
    """Build an `ElpdResult` from pointwise `columns`, and warn if there are `problems`."""
    if problems:
        warnings.warn(" ".join(problems), PosterityWarning, stacklevel=3)
    table = pd.DataFrame(columns, fit.model.design.fitted.index)
    return ElpdResult(fit, method, table, tuple(problems), tuple(notes))
