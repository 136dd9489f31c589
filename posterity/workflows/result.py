"""`Fit`: posterior draws, their sampler metadata, and the methods that use them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.rounding import format_summary
from posterity.diagnostics.chains import Chains
from posterity.diagnostics.diagnosis import Diagnosis
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, format_count
from posterity.inference.sampler_info import SamplerInfo, diagnose_sampling
from posterity.inference.settings import Settings
from posterity.models.model import Model, Values
from posterity.workflows.dispersion import describe_overdispersion

if TYPE_CHECKING:
    import xarray as xr

    from posterity.inference.samplers.base import SamplerResult
    from posterity.workflows.counterfactual import Counterfactual


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayable):
    """Draws from a posterior, with their verdict. Make one with `po.fit` or `po.load`."""

    model: Any
    """From `po.model`; or a user's `pm.Model`, which is None once saved and loaded."""
    chains: Chains
    settings: Settings
    run: SamplerInfo
    latent: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Latent draws of shape (chains, draws, ...) that cannot be recomputed from the parameters."""
    warmup: Chains | None = None
    """Every warm-up iteration, if `keep_warmup` was set. No estimate uses them."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.chains.labels

    @property
    def headline(self) -> tuple[str, ...]:
        """The labels that are printed and plotted by default: all but the group effects."""
        return getattr(self.model, "headline", self.labels)

    @property
    def sampler(self) -> str:
        """The name of the sampler that produced the draws."""
        return self.run.sampler

    @property
    def reason(self) -> str:
        """Why that sampler was used."""
        return self.run.reason

    @property
    def seed(self) -> int:
        return self.settings.seed

    @cached_property
    def verdict(self) -> Diagnosis:
        """Whether the estimates can be relied on, and if not, the call to run next."""
        verdict = self.sampling_verdict
        if isinstance(model := self.model, Model):
            # Most models have no checks, and should not pay for arranging the draws.
            model_checks = (
                model.checks(self.values) if type(model).checks is not Model.checks else ()
            )
            checks, guards = (*verdict.checks, *model_checks), (*verdict.guards, *model_checks)
            notes = (*model.notes, *verdict.notes)
            verdict = replace(verdict, checks=checks, guards=guards, notes=notes)
        if verdict.ok:
            return verdict
        from posterity.workflows.advice import build_advice

        return replace(verdict, steps=build_advice(self, verdict))

    @cached_property
    def sampling_verdict(self) -> Diagnosis:
        """The convergence diagnostics and the sampler's checks, without model checks or advice."""
        return diagnose_sampling(self.chains, self.run)

    @cached_property
    def model_warnings(self) -> tuple[str, ...]:
        """Where the model or a default prior conflicts with the data. The verdict ignores these."""
        if not isinstance(model := self.model, Model):
            return ()
        return (
            *model.describe_prior_conflicts(self.values),
            *describe_overdispersion(model, self.values, self.seed),
        )

    def summary(self, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """A row per parameter. `interval` is "hdi" (highest density) or "eti" (equal tails)."""
        table = self.sampling_verdict.summary(prob, interval)
        if event := self.facts().get("Event"):
            table.attrs["event"] = event
            table.columns.name = f"event: {event}"
        return table

    def draws(self) -> pd.DataFrame:
        """A row for each (chain, draw), and a column for each label."""
        return self.chains.table()

    def extend(
        self,
        draws: int | None = None,
        *,
        target_ess: int | None = None,
        max_draws: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Return a new fit whose chains continue from these. Warns if it is not ok.

        Parameters
        ----------
        draws
            How many to add to each chain; by default as many again.
        target_ess, max_draws
            In place of `draws`, as in `po.fit`.
        """
        from posterity.workflows.fit import extend_fit

        return extend_fit(self, draws, target_ess, max_draws, progress)

    def regions(self, prob: float = 0.95) -> pd.DataFrame:
        """Return the highest-density regions, with one row for each disjoint interval."""
        return self.sampling_verdict.regions(prob)

    def log_posterior(self) -> np.ndarray:
        """Return PyMC's `lp`, the log density of the unconstrained parameters, by (chain, draw)."""
        from posterity.workflows.log_densities import compute_log_posterior

        return compute_log_posterior(self)

    def deviance(self) -> np.ndarray:
        """Return -2 times the log likelihood, by (chain, draw)."""
        from posterity.workflows.log_densities import compute_deviance

        return compute_deviance(self)

    @cached_property
    def values(self) -> Values:
        """Each block of the model, fixed values included, and each latent array; draws last."""
        latent = {
            name: np.moveaxis(array.reshape(-1, *array.shape[2:]), 0, -1)
            for name, array in self.latent.items()
        }
        return self.formula_model("This").by_block(self.draws()) | latent

    @cached_property
    def trace(self) -> xr.DataTree:
        """The draws as a DataTree, which any ArviZ function takes."""
        import xarray as xr

        return xr.DataTree.from_dict(self.groups())

    def groups(self) -> dict[str, xr.Dataset]:
        import xarray as xr

        groups = self.chains.to_datasets()
        if self.warmup is not None:
            groups |= {f"warmup_{name}": group for name, group in self.warmup.to_datasets().items()}
        if isinstance(self.model, Model):
            groups["observed_data"] = xr.Dataset({"y": ("row", self.model.response.copy())})
        latent = {
            name: (("chain", "draw", *(f"{name}_dim_{i}" for i in range(array.ndim - 2))), array)
            for name, array in self.latent.items()
        }
        return groups | ({"latent": xr.Dataset(latent)} if latent else {})

    def predict(
        self,
        new: Any = None,
        *,
        ahead: int | None = None,
        kind: str = "observation",
        prob: float = 0.95,
        interval: str = "hdi",
        new_groups: bool = False,
    ) -> pd.DataFrame:
        """The response's mean, sd and interval for each row, under the row's own index.

        Parameters
        ----------
        new
            A table, or a dict of tables by scenario name; by default the model's own rows. Over
            time, rows without a time follow the last fitted step, and get a `time` column.
        ahead
            In place of `new`, the steps to forecast for a model that needs no covariate.
        kind
            "observation", or "mean" to leave out the noise. For two classes the mean is the
            probability of the event.
        new_groups
            Whether groups that were not fitted are allowed. Each gets its own draws from the
            spread of the groups.
        """
        from posterity.workflows.predict import predict_response

        return predict_response(self, new, ahead, kind, IntervalSpec(prob, interval), new_groups)

    def simulate(
        self,
        new: Any = None,
        *,
        ahead: int | None = None,
        kind: str = "observation",
        new_groups: bool = False,
    ) -> pd.DataFrame:
        """The joint draws behind `predict`: a row for each (chain, draw), a column per input row.

        Sum across columns for a total with the right interval.
        """
        from posterity.workflows.predict import simulate_response

        return simulate_response(self, new, ahead, kind, new_groups)

    def paths(self, ahead: int = 0, *, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """Return each time-varying coefficient at each step, and `ahead` steps past the last."""
        from posterity.workflows.paths import summarize_paths

        return summarize_paths(self, ahead, IntervalSpec(prob, interval))

    def contrast(
        self, term: str, before: Any, after: Any, *, prob: float = 0.95, interval: str = "hdi"
    ) -> pd.DataFrame:
        """A time-varying coefficient's average over two periods, and their difference.

        A period is a time, or a pair (first, last) with both included and None for an open end.
        """
        from posterity.workflows.paths import contrast_periods

        return contrast_periods(self, term, before, after, IntervalSpec(prob, interval))

    def counterfactual(
        self, changes: Any, *, prob: float = 0.95, interval: str = "hdi"
    ) -> Counterfactual:
        """The fitted rows under other covariate values, such as `{"law": 0}` or a whole table."""
        from posterity.workflows.counterfactual import compute_counterfactual

        return compute_counterfactual(self, changes, IntervalSpec(prob, interval))

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one netCDF file, which `po.load` and ArviZ open.

        An existing file is replaced only if it is a saved fit, or with `overwrite=True`.
        """
        from posterity.workflows.storage.netcdf import save_fit

        save_fit(self, path, overwrite)

    def formula_model(self, purpose: str) -> Model:
        """Return the model, or raise, naming `purpose`, if it is not from `po.model`."""
        if not isinstance(self.model, Model):
            raise PosterityError(
                f"{purpose} needs a model from po.model, and this fit is of a PyMC model. "
                "Pass fit.trace to PyMC's or ArviZ's own functions."
            )
        return self.model

    def facts(self) -> dict[str, str]:
        """What was fitted and how, as headings and short phrases."""
        settings, info = self.settings, self.run
        draws = f"{format_count(settings.chains, 'chain')} of {settings.draws:,}"
        draws += f", after {info.tune:,} of warm-up" if info.tune else ""
        draws += f", thinned by {settings.thin}" if settings.thin > 1 else ""
        draws += f", extended from {info.extended_at[0]:,}" if info.extended_at else ""
        return {
            **(self.model.facts() if isinstance(self.model, Model) else {"Model": "a PyMC model"}),
            "Sampler": f"{info.sampler} ({info.description}), because {info.reason}",
            "Draws": f"{draws}; seed {settings.seed}",
        }

    def text(self, prob: float = 0.95, interval: str = "hdi") -> str:
        """What printing the fit shows: its facts, summary, verdict and model warnings."""
        from posterity.workflows.paths import describe_initial_values

        lines = [f"{heading + ':':<9}{fact}" for heading, fact in self.facts().items()]
        table = self.summary(prob, interval).loc[list(self.headline)]
        table = format_summary(table).rename_axis(columns=None)
        interval_note = f"lower and upper bound the {IntervalSpec(prob, interval)}."
        if omitted_count := len(self.labels) - len(table):
            interval_note += (
                f" fit.summary() also lists {format_count(omitted_count, 'group effect')}."
            )
        time_notes = describe_initial_values(self.model, self.headline)
        lines += ["", table.to_string(), interval_note, *time_notes, "", str(self.verdict)]
        return "\n".join([*lines, *(f"Warning: {message}" for message in self.model_warnings)])

    def __repr__(self) -> str:
        return self.text()


def build_fit(model: Any, settings: Settings, result: SamplerResult) -> Fit:
    """Wrap a sampler's `result`, reusing its diagnostics if the sampler has computed them."""
    fit = Fit(model, result.chains, settings, result.info, result.latent, result.warmup)
    # Both are cached properties, which store their values in the instance's dict.
    if "diagnosis" in vars(result):
        vars(fit)["sampling_verdict"] = result.diagnosis
    return fit
