"""A PyMC model as a list of components, with its structure separate from its data.

Numeric values enter a graph only through `pm.Data`, so a function compiled for one structure is
reusable for any data set and any prior parameters.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from posterity.models.parameters import ParameterBlock
from posterity.models.priors import ConditionalNormal, NormalPriors, Prior

type Scope = dict[str, Any]
"""The tensors created so far, including data, by name."""


@dataclass(frozen=True, eq=False)
class GraphComponent:
    """`add_variables(scope, *options)` adds variables to the active `pm.Model` and the scope."""

    add_variables: Callable[..., None]
    data: Mapping[str, Any] = field(default_factory=dict)
    options: tuple[Hashable, ...] = ()


@dataclass(frozen=True, eq=False)
class GraphSpec:
    components: Sequence[GraphComponent]

    @property
    def structure(self) -> Hashable:
        return tuple((component.add_variables, component.options) for component in self.components)

    @property
    def data(self) -> dict[str, np.ndarray]:
        return {
            name: np.asarray(value, order="C")
            for component in self.components
            for name, value in component.data.items()
        }

    def build_pymc_model(self, coordinates: Mapping[str, Sequence[str]] | None = None) -> Any:
        import pymc as pm

        with pm.Model(coords=coordinates, model=None) as model:
            scope = {name: pm.Data(name, value) for name, value in self.data.items()}
            for component in self.components:
                component.add_variables(scope, *component.options)
        return model


def build_prior_component(
    block: ParameterBlock, priors: Mapping[str, Prior | float]
) -> tuple[GraphComponent, list[str]]:
    """Return the component for the block's labels in `priors`, and its free labels in PyMC order.

    Labels with the same kind of prior share one random variable, which keeps the graph small.
    """
    labels = [label for label in block.labels if label in priors]
    groups: dict[type, list[int]] = {}
    for index, label in enumerate(labels):
        groups.setdefault(type(priors[label]), []).append(index)
    data: dict[str, Any] = {}
    if conditional := groups.pop(ConditionalNormal, None):
        # It comes last, because its mean depends on the other kinds.
        groups[ConditionalNormal] = conditional
        transform = NormalPriors.from_priors(priors[label] for label in labels).transform
        assert transform is not None
        order = [index for indices in groups.values() for index in indices]
        transform = transform[np.ix_(conditional, order)]
        data[_format_data_name(block.name, ConditionalNormal, "transform")] = transform
    sampled = []
    for kind, indices in groups.items():
        members = [priors[labels[index]] for index in indices]
        rows = [p.parameters if isinstance(p, Prior) else {"value": p} for p in members]
        for name in rows[0]:
            values = [row[name] for row in rows]
            data[_format_data_name(block.name, kind, name)] = (
                values if block.dimension else values[0]
            )
        if kind is not float:
            sampled += [labels[index] for index in indices]
    layout = tuple((kind, tuple(indices)) for kind, indices in groups.items())
    return GraphComponent(
        _add_prior_variables, data, (block.name, block.dimension, layout)
    ), sampled


def get_known_dimension(dimension: str | None) -> str | None:
    """Return `dimension` if the active model has coordinates for it. Cached models have none."""
    import pymc as pm

    return dimension if dimension in pm.modelcontext(None).coords else None


def _format_data_name(variable: str, kind: type, parameter: str) -> str:
    return f"{variable}_{'fixed' if kind is float else kind.__name__}_{parameter}"


def get_pymc_arguments(scope: Scope, variable: str, kind: Any) -> dict[str, Any]:
    """Return the data of one kind of prior, under PyMC's names for its parameters."""
    return {
        kind.keywords.get(parameter, parameter): scope[_format_data_name(variable, kind, parameter)]
        for parameter in kind.__match_args__
    }


def _add_prior_variables(
    scope: Scope,
    name: str,
    dimension: str | None,
    layout: tuple[tuple[Any, tuple[int, ...]], ...],
) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    parts: list[Any] = []

    def add_variable(kind: Any, size: int, variable_name: str, dims: str | None) -> Any:
        if kind is ConditionalNormal:
            mean, sd, transform = (
                scope[_format_data_name(name, kind, key)] for key in ("mean", "sd", "transform")
            )
            if parts:
                mean, transform = (
                    mean - transform[:, :-size] @ pt.concatenate(parts),
                    transform[:, -size:],
                )
            return _add_conditional_normal(variable_name, transform, mean, sd, size, dims)
        if kind is float:
            fixed = scope[_format_data_name(name, kind, "value")]
            return pt.specify_shape(fixed, size) if dimension else fixed
        arguments = get_pymc_arguments(scope, name, kind)
        shape = (size,) if dimension else ()
        return getattr(pm, kind.distribution)(variable_name, **arguments, shape=shape, dims=dims)

    dims = get_known_dimension(dimension)
    if len(layout) == 1:
        scope[name] = add_variable(layout[0][0], len(layout[0][1]), name, dims)
    elif layout:
        for kind, indices in layout:
            parts.append(add_variable(kind, len(indices), f"{name}_{kind.__name__}", None))
        order = np.argsort([index for _, indices in layout for index in indices])
        scope[name] = pm.Deterministic(name, pt.concatenate(parts)[order], dims=dims)


def _add_conditional_normal(
    name: str, transform: Any, mean: Any, sd: Any, size: int, dims: str | None
) -> Any:
    """Add beta, where transform @ beta ~ Normal(mean, sd) and transform is unit upper triangular.

    `pm.MvNormal` would square the condition number of columns such as a year and its square.
    """
    import pymc as pm
    from pytensor.tensor import specify_shape

    return pm.CustomDist(
        name,
        *(specify_shape(tensor, (size,) * tensor.ndim) for tensor in (transform, mean, sd)),
        logp=_compute_conditional_logp,
        random=_sample_conditional_normal,
        support_point=_get_conditional_mean,
        signature="(n,n),(n),(n)->(n)",
        shape=(size,),
        dims=dims,
    )


def _compute_conditional_logp(beta: Any, transform: Any, mean: Any, sd: Any) -> Any:
    import pymc as pm

    return pm.logp(pm.Normal.dist(mean, sd), transform @ beta).sum()


def _sample_conditional_normal(
    transform: np.ndarray, mean: np.ndarray, sd: np.ndarray, rng: np.random.Generator, size: Any
) -> np.ndarray:
    return solve_triangular(transform, rng.normal(mean, sd))


def _get_conditional_mean(beta: Any, size: Any, transform: Any, mean: Any, sd: Any) -> Any:
    import pytensor.tensor as pt

    return pt.linalg.solve_triangular(transform, mean, lower=False)
