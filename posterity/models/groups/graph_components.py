"""PyMC graph components for group effects: non-centred, whitened or marginalised."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.models.graph_spec import GraphComponent, Scope, get_known_dimension
from posterity.models.groups.algebra import (
    ConditionalEffects,
    LowerTriangle,
    build_correlation_cholesky,
    build_covariance_cholesky,
    compute_correlations,
    multiply_vector,
)
from posterity.models.groups.factors import GroupingFactor
from posterity.models.groups.gaussian_approximation import InformationForm
from posterity.models.priors import Prior


@dataclass(frozen=True)
class FactorStructure:
    """The properties of a grouping factor that determine the graph's structure."""

    name: str
    block_sizes: tuple[int, ...]
    sd_indices: tuple[int, ...]
    """Indices into `sigma_group`."""
    is_free: tuple[bool, ...]
    """Whether each partial correlation is sampled."""


def build_cholesky_component(
    structure: FactorStructure, factor: GroupingFactor, priors: Mapping[str, Prior | float]
) -> GraphComponent:
    """Return the component for the factor's partial correlations and covariance Cholesky factor."""
    partials = factor.get_partial_correlation_priors(priors)
    data = {
        f"{structure.name}_{part}": np.array([value for free, value in partials if free == is_free])
        for part, is_free in (("shapes", True), ("fixed", False))
        if is_free in structure.is_free
    }
    return GraphComponent(_add_covariance_cholesky, data, (structure,))


def _add_covariance_cholesky(scope: Scope, structure: FactorStructure) -> None:
    import pymc as pm

    name, free = structure.name, structure.is_free
    if any(free):
        shapes = scope[f"{name}_shapes"]
        free_partials = 2 * pm.Beta(f"{name}_partial", shapes, shapes, shape=sum(free)) - 1
    partials = [
        (free_partials if is_free else scope[f"{name}_fixed"])[free[:index].count(is_free)]
        for index, is_free in enumerate(free)
    ]
    sds = [scope["sigma_group"][index] for index in structure.sd_indices]
    scope[f"{name}_partials"] = partials
    scope[f"{name}_root"] = build_covariance_cholesky(structure.block_sizes, sds, partials)


def compute_block_correlations(block_sizes: Sequence[int], partials: Sequence[Any]) -> list[Any]:
    correlations: list[Any] = []
    for size in block_sizes:
        correlations += compute_correlations(
            build_correlation_cholesky(size, partials[len(correlations) :])
        )
    return correlations


def build_noncentered_component(name: str, factor: GroupingFactor) -> GraphComponent:
    return GraphComponent(
        _add_noncentered_effects, options=(name, len(factor.columns), factor.group_count)
    )


def _add_noncentered_effects(
    scope: Scope, name: str, coefficient_count: int, group_count: int
) -> None:
    import pymc as pm

    normals = pm.Normal(f"{name}_standard", shape=(coefficient_count, group_count))
    scope[f"{name}_effects"] = multiply_vector(
        scope[f"{name}_root"], [normals[k] for k in range(coefficient_count)]
    )


def build_deterministics_component(
    structures: Sequence[FactorStructure], pair_order: Sequence[int], effect_order: Sequence[int]
) -> GraphComponent:
    """Return the component for `cor_group` and `group_effect`, permuted into label order."""
    return GraphComponent(
        _add_deterministics, options=(tuple(structures), tuple(pair_order), tuple(effect_order))
    )


def _add_deterministics(
    scope: Scope, structures: Sequence[FactorStructure], pair_order: Any, effect_order: Any
) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    if pair_order:
        correlations = [
            correlation
            for structure in structures
            for correlation in compute_block_correlations(
                structure.block_sizes, scope[f"{structure.name}_partials"]
            )
        ]
        pm.Deterministic(
            "cor_group", pt.stack(correlations)[list(pair_order)], dims=get_known_dimension("pair")
        )
    all_effects = pt.concatenate(
        [entry for structure in structures for entry in scope[f"{structure.name}_effects"]]
    )
    pm.Deterministic(
        "group_effect", all_effects[np.array(effect_order)], dims=get_known_dimension("effect")
    )


def build_conditional_component(
    name: str,
    factor: GroupingFactor,
    information_form: InformationForm,
    is_dense: bool,
    is_integrated: bool,
) -> GraphComponent:
    """Return the component for the factor's effects, given the coefficients and earlier factors.

    The effects are marginalised if `is_integrated`, and whitened otherwise. `is_dense` selects a
    dense coupling matrix over a sparse one.
    """
    coefficient_count, group_count = information_form.information_vector.shape
    data = {
        "information": information_form.information,
        "pull": information_form.information_vector,
    }
    if is_dense:
        data["coupling"] = information_form.coupling.toarray().reshape(
            coefficient_count, group_count, -1
        )
    else:
        entries = information_form.coupling.tocoo()
        data |= {"coupling": entries.data, "places": np.array(entries.coords, dtype=np.int64)}
    options = (name, coefficient_count, None if is_integrated else group_count, is_dense)
    return GraphComponent(
        _add_conditional_effects, {f"{name}_{key}": data[key] for key in data}, options
    )


def _add_conditional_effects(
    scope: Scope, name: str, coefficient_count: int, group_count: int | None, is_dense: bool
) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    cholesky_factor: LowerTriangle = scope[f"{name}_root"]
    information_vector, coupling = scope[f"{name}_pull"], scope[f"{name}_coupling"]
    earlier_effects = scope.setdefault("effects", [])
    conditioning_values = pt.concatenate([scope["beta"] - scope["origin"], *earlier_effects])
    if is_dense:
        information_rows = [
            information_vector[k] - coupling[k] @ conditioning_values
            for k in range(coefficient_count)
        ]
    else:
        rows, columns = scope[f"{name}_places"][0], scope[f"{name}_places"][1]
        adjusted = (
            information_vector.flatten()[rows]
            .inc(-coupling * conditioning_values[columns])
            .reshape(information_vector.shape)
        )
        information_rows = [adjusted[k] for k in range(coefficient_count)]
    precision_ratio = (scope["rough_sigma"] / scope["sigma"]) ** 2 if "sigma" in scope else 1.0
    conditional = ConditionalEffects(
        cholesky_factor, scope[f"{name}_information"], information_rows, precision_ratio
    )
    half_log_determinant = sum(pt.log(pivot) for pivot in conditional.pivots)
    if group_count is None:
        pm.Potential(
            name, pt.sum(sum(shift**2 for shift in conditional.shifts) / 2 - half_log_determinant)
        )
        # The remaining likelihood is a regression on the coefficients and the earlier effects.
        scope["beta"] = pt.concatenate([scope["beta"], *earlier_effects])
        return
    normals = pm.Flat(f"{name}_standard", shape=coefficient_count * group_count)
    standard = conditional.transform_normals(
        [normals[k * group_count : (k + 1) * group_count] for k in range(coefficient_count)]
    )
    squares = sum(entry**2 for entry in standard) + coefficient_count * np.log(2 * np.pi)
    pm.Potential(name, -(squares / 2 + half_log_determinant).sum())
    scope[f"{name}_effects"] = multiply_vector(cholesky_factor, standard)
    earlier_effects += scope[f"{name}_effects"]


def build_predictor_component(
    matrix: np.ndarray, factors: Mapping[str, GroupingFactor]
) -> GraphComponent:
    data, layout = {"X": matrix}, []
    for name, factor in factors.items():
        data |= {f"{name}_codes": factor.codes, f"{name}_columns": factor.columns}
        layout.append(
            (name, tuple(bool(is_constant) for is_constant in (factor.columns == 1).all(axis=1)))
        )
    return GraphComponent(_add_predictor, data, (tuple(layout),))


def _add_predictor(scope: Scope, layout: Sequence[tuple[str, Sequence[bool]]]) -> None:
    predictor = scope["X"] @ scope["beta"]
    for name, is_intercept in layout:
        for k, effects in enumerate(scope[f"{name}_effects"]):
            row_effects = effects[scope[f"{name}_codes"]]
            predictor += (
                row_effects if is_intercept[k] else row_effects * scope[f"{name}_columns"][k]
            )
    scope["predictor"] = predictor
