"""`po.proportion`: the Beta-binomial model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaln, softmax, xlog1py, xlogy

from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, format_count
from posterity.formula.design_builder import build_design
from posterity.io.tables import to_dataframe
from posterity.models.families.binary import Binomial
from posterity.models.graph_spec import GraphComponent, Scope
from posterity.models.model import build_outcomes, compute_r_factor
from posterity.models.parameters import ParameterBlock, assign_priors
from posterity.models.priors import Beta
from posterity.models.proportions.counts import read_counts, validate_beta_prior
from posterity.models.proportions.posterior import LABEL, BetaPosterior, summarize_beta
from posterity.models.proportions.testing import ProportionTest
from posterity.models.regression import Regression
from posterity.models.sampling import InitialApproximation, SamplingSpec

_FORMULA = "successes | trials(trials) ~ 1"
_UNIFORM = Beta(1, 1)
_MAX_FUTURE_TRIALS = 1_000_000
_MAX_PRINTED_BATCHES = 200


class _ProportionFamily(Binomial):
    """A binomial whose predictor is the probability itself."""

    @property
    def term(self) -> Callable[..., Any]:
        return lambda m, rate, success_counts, failure_counts, *_: (
            xlogy(success_counts, rate) + xlog1py(failure_counts, -rate)
        )

    def _get_probability_argument(self, predictor: Any) -> dict[str, Any]:
        return {"p": predictor}


class Proportion(Regression):
    """successes ~ Binomial(trials, theta), with theta ~ Beta(a, b). Each row is a batch."""

    @property
    def prior(self) -> Beta:
        return validate_beta_prior(self.priors[LABEL])

    @property
    def batches(self) -> tuple[np.ndarray, np.ndarray]:
        """The successes and the trials of each batch."""
        return self.response, np.asarray(self.outcomes.trials)

    @property
    def running_totals(self) -> tuple[np.ndarray, ...]:
        """Cumulative successes and trials, starting from 0 before the first batch."""
        return tuple(np.append(0, np.cumsum(counts)).astype(np.int64) for counts in self.batches)

    @property
    def successes(self) -> int:
        return int(self.batches[0].sum())

    @property
    def trials(self) -> int:
        return int(self.batches[1].sum())

    @property
    def posterior(self) -> Beta:
        return Beta(self.prior.a + self.successes, self.prior.b + (self.trials - self.successes))

    @property
    def mle(self) -> float:
        """The observed proportion of successes; NaN without trials."""
        return self.successes / self.trials if self.trials else np.nan

    @property
    def map(self) -> float:
        """The posterior mode; NaN if it is not unique."""
        a, b = self.posterior.a, self.posterior.b
        if min(a, b) > 1:
            return (a - 1) / (a + b - 2)
        return float(a > b) if max(a, b) >= 1 and a != b else np.nan

    @property
    def mean(self) -> float:
        """The posterior mean, which is also the probability that the next trial succeeds."""
        return self.posterior.centre

    def summary(self, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """The exact posterior's mean, sd, median and interval, with the MLE and the MAP."""
        return self._exact_posterior.summary(prob, interval).assign(mle=self.mle, map=self.map)

    @property
    def table(self) -> pd.DataFrame:
        return self.summary()

    def update(self, successes: Any, trials: Any = None) -> Proportion:
        """Return a new proportion, with further trials after these."""
        pairs = zip(self.batches, read_counts(successes, trials), strict=True)
        success_counts, trial_counts = map(np.concatenate, pairs)
        return proportion(success_counts, trial_counts, self.prior)

    def history(self, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """Return the posterior after each batch. Row 0 is the prior."""
        successes, trials = self.running_totals
        a, b = self.prior.a + successes, self.prior.b + (trials - successes)
        table = summarize_beta(
            a, b, IntervalSpec(prob, interval), pd.RangeIndex(len(a), name="batch")
        )
        table.insert(0, "trials", trials)
        table.insert(0, "successes", successes)
        return table

    def predictive(self, trials: int) -> pd.Series:
        """Return the Beta-binomial probability of each success count in `trials` new trials."""
        if not isinstance(trials, Real) or trials % 1 or not 0 <= trials <= _MAX_FUTURE_TRIALS:
            raise PosterityError(
                f"trials must be a whole number from 0 to {_MAX_FUTURE_TRIALS:,}, not {trials!r}."
            )
        # Use ratios of consecutive terms, since log Beta functions of large counts cancel.
        success_counts, posterior = np.arange(int(trials)), self.posterior
        failure_counts = int(trials) - success_counts
        ratios = (
            failure_counts
            * (posterior.a + success_counts)
            / ((success_counts + 1) * (posterior.b + (failure_counts - 1)))
        )
        probabilities = softmax(np.append(0, np.cumsum(np.log(ratios))))
        return pd.Series(probabilities, name="probability").rename_axis("successes")

    def test(self, value: float = 0.5, *, alternative: str = "two-sided") -> ProportionTest:
        """Test theta = `value` by a Bayes factor. A one-sided test truncates the prior."""
        return ProportionTest(self, value, alternative)

    def refit(self, table: Any, priors: Any = None, *, keep_defaults: bool = True) -> Proportion:
        counts = to_dataframe(table).reindex(columns=["successes", "trials"])
        counts = counts.dropna() if self.options["missing"] == "drop" else counts
        prior = priors
        if priors is None or isinstance(priors, Mapping):
            prior = assign_priors(self.blocks, {} if priors is None else priors)[0][LABEL]
        return proportion(counts["successes"], counts["trials"], prior)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return ()

    def explain_no_closed_form(self) -> None:
        return None

    @cached_property
    def _exact_posterior(self) -> BetaPosterior:  # type: ignore[override]
        (successes, trials), prior, posterior = self.batches, self.prior, self.posterior
        log_binomial_coefficient = -(
            np.log1p(trials) + betaln(successes + 1, trials - successes + 1)
        ).sum()
        log_evidence = (
            log_binomial_coefficient + betaln(posterior.a, posterior.b) - betaln(prior.a, prior.b)
        )
        return BetaPosterior(posterior.a, posterior.b, float(log_evidence))

    def _build_summed_component(self) -> GraphComponent:
        log_binomial_coefficient = self.family._compute_constant(*self.batches).sum()
        data = {
            "success_count": 1.0 * self.successes,
            "failure_count": 1.0 * (self.trials - self.successes),
        }
        return GraphComponent(
            _add_binomial_totals, data | {"log_binomial_coefficient": log_binomial_coefficient}
        )

    def build_sampling_spec(self) -> SamplingSpec:
        return SamplingSpec(
            *self._build_spec_with_priors(self._build_summed_component()), is_unimodal=True
        )

    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        return [
            InitialApproximation([LABEL], np.array([self.mean]), np.array([[self.posterior.width]]))
        ]

    @property
    def formula(self) -> str:
        return f"{self.successes:,} of {format_count(self.trials, 'trial')}"

    def format_equations(self) -> list[str]:
        return [f"successes ~ Binomial(trials, {LABEL})"]

    def facts(self) -> dict[str, str]:
        batches = len(self.response)
        split = f", in {batches:,} batches" if 1 < batches != self.trials else ""
        return {"Model": "a proportion (Beta-binomial)", "Data": f"{self.formula} succeeded{split}"}

    def call(self) -> str:
        """Return the Python call that builds this model, with long data replaced by names."""
        literals = [counts.astype(int).squeeze().tolist() for counts in self.batches]
        data = literals if len(self.response) <= _MAX_PRINTED_BATCHES else ["successes", "trials"]
        return f"po.proportion({data[0]}, {data[1]}, prior=po.{self.prior!r})"

    def text(self, prob: float = 0.95, interval: str = "hdi") -> str:
        posterior, interval_spec = self.posterior, IntervalSpec(prob, interval)
        lines = [
            f"Data:      {self.facts()['Data']}",
            f"Prior:     {self.prior}",
            f"Posterior: Beta(a={posterior.a:.12g}, b={posterior.b:.12g})",
        ]
        table = self.summary(prob, interval).to_string(float_format="{:.6g}".format, na_rep="-")
        return "\n".join([*lines, "", table, f"lower and upper bound the {interval_spec}."])

    def __repr__(self) -> str:
        return self.text()


def proportion(successes: Any, trials: Any = None, prior: Beta = _UNIFORM) -> Proportion:
    """The Beta-binomial model of one success rate, theta. All of its answers are exact.

    Parameters
    ----------
    successes, trials
        Two counts; or two lists, with an entry for each batch; or one list of 0s and 1s.

    Examples
    --------
    >>> coin = po.proportion(58, 100)
    >>> coin.summary()
    >>> coin.test(0.5, alternative="greater").log_bf10
    """
    prior, (success_counts, trial_counts) = (
        validate_beta_prior(prior),
        read_counts(successes, trials),
    )
    design = build_design(
        _FORMULA, pd.DataFrame({"successes": success_counts, "trials": trial_counts}), None, None
    )
    design = replace(design, encoder=replace(design.encoder, labels=(LABEL,)))
    family, labels = _ProportionFamily("identity"), design.encoder.labels
    r_factor = compute_r_factor(design.matrix, family, build_outcomes(design, success_counts))
    # With is_scale, it is sampled in log odds, where the density is bounded for any a and b.
    block = ParameterBlock(
        "beta", "coefficients", labels, partial(list, [prior]), "coefficient", labels, True
    )
    options = {"family": family.name, "missing": "error"}
    return Proportion(
        design,
        family,
        success_counts,
        None,
        r_factor,
        (block,),
        {LABEL: prior},
        frozenset(),
        options,
    )


def _add_binomial_totals(scope: Scope) -> None:
    import pymc as pm

    rate = scope["beta"][0]
    pm.Potential(
        "y",
        scope["success_count"] * pm.math.log(rate)
        + scope["failure_count"] * pm.math.log1p(-rate)
        + scope["log_binomial_coefficient"],
    )
