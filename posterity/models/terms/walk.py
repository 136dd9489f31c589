"""Parameter blocks and default priors of random walks: step sds and initial trends."""

import math
from functools import partial

import numpy as np

from posterity.models.default_priors.pilot import PRIOR_WIDTH, PilotFit
from posterity.models.model import compute_r_factor
from posterity.models.parameters import ParameterBlock
from posterity.models.priors import HalfStudentT, Normal, Prior, round_significant
from posterity.models.terms.fixed import PriorScaler


def build_walk_blocks(scaler: PriorScaler) -> list[ParameterBlock]:
    encoder = scaler.design.encoder
    orders, names = np.array(encoder.walk_orders), np.array(encoder.labels, dtype=object)

    def build_block(
        name: str, dimension: str, is_selected: np.ndarray, is_scale: bool
    ) -> ParameterBlock:
        labels = tuple(f"{name}[{label}]" for label in names[is_selected])
        defaults = partial(
            _build_step_defaults if is_scale else _build_trend_defaults, scaler, is_selected
        )
        return ParameterBlock(
            name, name, labels, defaults, dimension, tuple(names[is_selected]), is_scale
        )

    trends = (
        [build_block("trend", "sloped_walk", orders == 2, False)] if (orders == 2).any() else []
    )
    return [*trends, build_block("sigma_rw", "walk", orders > 0, True)]


def _build_step_defaults(scaler: PriorScaler, is_selected: np.ndarray) -> list[Prior]:
    """Return half-t priors, scaled so that a path's sd is of the order of the unexplained sd.

    Over T steps of unit sd, the root mean square of a first-order walk about its mean is
    sqrt(T / 6), and that of a second-order walk about its fitted line is sqrt(T^3 / 420).
    """
    pilot, steps = scaler.pilot, scaler.design.fitted.steps
    assert steps is not None
    orders = np.array(scaler.design.encoder.walk_orders)
    if (orders == 2).any():
        matrix = np.hstack([pilot.matrix, pilot.matrix[:, orders == 2] * steps[:, None]])
        r_factor = compute_r_factor(matrix, scaler.family, scaler.outcomes)
        pilot = PilotFit(matrix, scaler.family, scaler.outcomes, r_factor)
    unexplained_sd = math.hypot(pilot.noise_sd, pilot.estimate_latent_sd(steps))
    length = float(np.ptp(steps)) + 1
    path_sds = np.sqrt(np.where(orders == 2, length**3 / 420, length / 6))
    scales = unexplained_sd * np.minimum(PRIOR_WIDTH / path_sds, 1) / scaler.column_sizes
    return [HalfStudentT(3, round_significant(scale)) for scale in scales[is_selected]]


def _build_trend_defaults(scaler: PriorScaler, is_selected: np.ndarray) -> list[Prior]:
    """Return Normal priors under which one step of the trend has the predictor's spread as sd."""
    return [
        Normal(0, round_significant(scaler.center_and_spread[1] / size))
        for size in scaler.column_sizes[is_selected]
    ]
