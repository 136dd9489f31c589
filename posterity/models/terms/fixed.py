"""Parameter blocks and default priors of the fixed effects and auxiliary parameters."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from posterity.exceptions import PosterityError, format_count
from posterity.formula.design import Design
from posterity.models.default_priors.coefficients import build_coefficient_priors
from posterity.models.default_priors.pilot import PilotFit
from posterity.models.families import Family, Outcomes
from posterity.models.parameters import ParameterBlock
from posterity.models.priors import Prior


@dataclass(frozen=True, eq=False)
class PriorScaler:
    """The data scales for default priors, computed only when a default is needed."""

    design: Design
    family: Family
    outcomes: Outcomes
    r_factor: np.ndarray

    @cached_property
    def count(self) -> int:
        return int(self.outcomes.frequencies.sum())

    @property
    def has_intercept(self) -> bool:
        return self.design.encoder.labels[0] == "Intercept"

    @cached_property
    def pilot(self) -> PilotFit:
        pilot = PilotFit(self.design.matrix, self.family, self.outcomes, self.r_factor)
        if (count := int(pilot.counts.sum())) < 2:
            raise PosterityError(
                f"Default priors are scaled from the data, which has "
                f"{format_count(count, 'row')}. Give every parameter a prior."
            )
        return pilot

    @property
    def center_and_spread(self) -> tuple[float, float]:
        return self.pilot.center_and_spread

    @property
    def latent_codes(self) -> list[np.ndarray]:
        """For each group term and for the walks, a code per row that identifies its effect."""
        formula, rows = self.design.formula, self.design.fitted
        terms = zip(formula.specials, rows.specials, strict=True)
        codes = [columns[:, 0] for term, columns in terms if term.kind == "group"]
        return [*codes, rows.steps] if formula.is_dynamic and rows.steps is not None else codes

    @cached_property
    def column_sizes(self) -> np.ndarray:
        """Root mean squares; 1 for a column of zeros."""
        sizes = np.linalg.norm(self.pilot.r_factor, axis=0) / np.sqrt(self.pilot.count)
        return np.where(sizes > 0, sizes, 1.0)


def build_coefficient_block(scaler: PriorScaler) -> ParameterBlock:
    labels = scaler.design.encoder.labels
    return ParameterBlock(
        "beta",
        "coefficients",
        labels,
        partial(_build_coefficient_defaults, scaler),
        "coefficient",
        labels,
    )


def build_auxiliary_blocks(scaler: PriorScaler) -> list[ParameterBlock]:
    """Return a block for each auxiliary parameter of the family: sigma, phi or nu."""
    return [
        ParameterBlock(
            label, label, (label,), partial(_build_auxiliary_default, scaler, label), is_scale=True
        )
        for label in scaler.family.parameters
    ]


def _build_auxiliary_default(scaler: PriorScaler, label: str) -> list[Prior]:
    residual_sd = None if scaler.family.is_discrete else scaler.pilot.residual_sd
    spread = scaler.center_and_spread[1]
    return [scaler.family.build_default_prior(label, scaler.outcomes, spread, residual_sd or 1.0)]


def _build_coefficient_defaults(scaler: PriorScaler) -> list[Prior]:
    # The spread of a response under the identity link already includes its latent effects.
    codes = [] if scaler.family.link == "identity" else scaler.latent_codes
    latent_sd = math.hypot(*map(scaler.pilot.estimate_latent_sd, codes))
    return build_coefficient_priors(scaler.pilot, scaler.design.encoder, latent_sd)
