"""The description of a model that samplers take."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from posterity.models.graph_spec import GraphSpec
from posterity.models.priors import Support


@dataclass(frozen=True, eq=False)
class InitialApproximation:
    """Normal(mean, L L') over `labels` on their original scale, where L is `cholesky_factor`."""

    labels: list[str]
    mean: np.ndarray
    cholesky_factor: np.ndarray


@dataclass(frozen=True, eq=False)
class SamplingSpec:
    """A model's graph for sampling, with a summed likelihood and any marginalisation applied."""

    graph_spec: GraphSpec
    supports: Mapping[str, Support]
    """The parameters that are sampled, in the order of the PyMC model's free variables."""
    is_unimodal: bool
    boundary_labels: frozenset[str] = frozenset()
    """Standard deviations whose posterior may concentrate at zero."""
    evaluation_cost_ns: float = 1.0
    """Estimated nanoseconds per evaluation, which makes sampling budgets deterministic."""
    build_spec_for_rows: Callable[[np.ndarray], GraphSpec] | None = None
    """Builds the graph for a subset of row indices; None if there are auxiliary parameters."""
