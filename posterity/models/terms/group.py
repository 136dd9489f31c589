"""Parameter blocks and default priors of group terms: sds, correlations and effects."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from posterity.exceptions import PosterityError
from posterity.formula.grouping import GroupEncoder
from posterity.models.groups.algebra import iterate_pairs
from posterity.models.parameters import ParameterBlock
from posterity.models.priors import LKJ, HalfStudentT, Prior, round_significant
from posterity.models.terms.fixed import PriorScaler
from posterity.numerics.least_squares import (
    factorize_regression,
    find_dependent_columns,
    solve_upper_triangular,
)


def get_sd_labels(grouping: GroupEncoder) -> list[str]:
    return [f"sigma_group[{label}|{grouping.name}]" for label in grouping.encoder.labels]


def get_correlation_labels(grouping: GroupEncoder) -> list[str]:
    labels = grouping.encoder.labels
    pairs = iterate_pairs(len(labels)) if grouping.is_correlated else ()
    return [f"cor_group[{labels[i]},{labels[j]}|{grouping.name}]" for i, j in pairs]


def get_effect_labels(grouping: GroupEncoder) -> list[list[str]]:
    """Return the labels of the group effects, indexed by varying coefficient and then level."""
    name, levels = grouping.name, grouping.level_names
    return [[f"{label}|{name}[{level}]" for level in levels] for label in grouping.encoder.labels]


def build_group_blocks(scaler: PriorScaler) -> list[ParameterBlock]:
    groupings = scaler.design.specials
    _require_distinct(groupings)
    sd_labels = [label for grouping in groupings for label in get_sd_labels(grouping)]
    correlation_labels = [
        label for grouping in groupings for label in get_correlation_labels(grouping)
    ]
    effect_labels = tuple(
        label for grouping in groupings for row in get_effect_labels(grouping) for label in row
    )
    blocks = [
        replace(
            _build_block("sigma_group", "varying", sd_labels, partial(_build_sd_defaults, scaler)),
            is_scale=True,
        ),
        replace(
            _build_block(
                "cor_group", "pair", correlation_labels, lambda: [LKJ(2)] * len(correlation_labels)
            ),
            is_correlation=True,
        ),
        ParameterBlock(
            "group_effect", "", effect_labels, list, "effect", effect_labels, is_effect=True
        ),
    ]
    return [block for block in blocks if block.labels]


def _build_block(
    name: str, dimension: str, labels: list[str], defaults: Callable[[], list[Prior]]
) -> ParameterBlock:
    coordinates = tuple(label[len(name) + 1 : -1] for label in labels)
    return ParameterBlock(name, name, tuple(labels), defaults, dimension, coordinates)


def _require_distinct(groupings: tuple[GroupEncoder, ...]) -> None:
    varying = Counter(
        (label, ":".join(sorted(grouping.factors)))
        for grouping in groupings
        for label in grouping.encoder.labels
    )
    for (label, name), count in varying.items():
        if count > 1:
            raise PosterityError(
                f"{label} varies by {name} in two terms. Keep it in one; (0 + x | g) has no "
                "intercept."
            )


def _build_sd_defaults(scaler: PriorScaler) -> list[Prior]:
    """Return half-t priors scaled by the unexplained sd over each column's partial size."""
    priors: list[Prior] = []
    pilot = scaler.pilot
    for rows in scaler.design.fitted.specials:
        scale = max(pilot.unexplained_sd, pilot.estimate_latent_sd(rows[:, 0]))
        column_sizes = _compute_partial_sizes(rows[:, 1:], pilot.counts)
        priors += [HalfStudentT(3, round_significant(scale / size)) for size in column_sizes]
    return priors


def _compute_partial_sizes(matrix: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each column's root mean square given the others; if collinear, its plain one."""
    upper = factorize_regression(matrix, np.zeros(len(matrix)), counts / counts.sum())[:-1, :-1]
    if not len(find_dependent_columns(upper, len(matrix))):
        return 1 / np.linalg.norm(solve_upper_triangular(np.eye(len(upper)), upper), axis=1)
    sizes = np.linalg.norm(upper, axis=0)
    return np.where(sizes > 0, sizes, 1.0)
