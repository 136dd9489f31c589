"""A family's log likelihood, as NumPy arrays and as PyMC graph components."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from posterity.models.families.outcomes import Outcomes, Trials
from posterity.models.graph_spec import GraphComponent, Scope
from posterity.numerics.elementary import get_tensor_functions
from posterity.numerics.tiles import get_math_functions

type Parameters = Mapping[str, Any]
# Below this row count, NumPy is fast enough that numba compilation is not worthwhile.
MIN_NUMBA_ROWS = 250


class RowDensity(ABC):
    """log p(y | eta) = term(m, eta, u, v, a, b) + normalizer(m, y, a, b) + constant(y).

    `m` is a namespace of math functions for NumPy, PyTensor or numba. `u` and `v` are statistics of
    the response, and `a` and `b` are the auxiliary parameters, padded with zeros.
    """

    parameters: ClassVar[tuple[str, ...]] = ()
    """The labels of the auxiliary parameters, which are all positive."""
    row_cost_ns: ClassVar[float] = 1.0
    """The evaluation cost of `term` for one row, relative to the Poisson family's."""

    @property
    @abstractmethod
    def term(self) -> Callable[..., Any]:
        """The function in `row_terms` for the part of the log density that depends on eta."""

    def _compute_statistics(self, response: np.ndarray, trials: Trials) -> tuple[Any, Any]:
        """Return the statistics `u` and `v` that `term` takes."""
        return response, 0.0

    def _compute_normalizer(self, m: Any, response: Any, a: Any, b: Any) -> Any:
        """Return the part of the log density that depends on `a` and `b` but not on eta."""
        return 0.0

    def _compute_constant(self, response: np.ndarray, trials: Trials) -> Any:
        """Return the part of the log density that depends on no parameter."""
        return 0.0

    def _count_responses(self, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        """Return the responses at which to evaluate `_compute_normalizer`, and their counts."""
        return np.zeros(1), outcomes.frequencies.sum(keepdims=True)

    def _get_parameter_pair(self, parameters: Parameters) -> list[Any]:
        return [*(parameters[label] for label in self.parameters), 0.0, 0.0][:2]

    def log_density(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        """Return the normalised log density of each response. `predictor` includes the offset."""
        (a, b), m = self._get_parameter_pair(parameters), get_math_functions()
        with np.errstate(all="ignore"):
            normalization = self._compute_normalizer(m, response, a, b) + self._compute_constant(
                response, trials
            )
            return (
                self.term(m, predictor, *self._compute_statistics(response, trials), a, b)
                + normalization
            )

    def compute_score(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        """Return the derivative of `log_density` in the predictor, by central differences."""
        (a, b), statistics = (
            self._get_parameter_pair(parameters),
            self._compute_statistics(response, trials),
        )
        step = 1e-4 * parameters.get("sigma", 1.0)
        with np.errstate(all="ignore"):
            above, below = (
                self.term(get_math_functions(), predictor + shift, *statistics, a, b)
                for shift in (step, -step)
            )
        return (above - below) / (2 * step)

    @abstractmethod
    def _get_pymc_distribution(self, predictor: Any, scope: Scope) -> tuple[str, dict[str, Any]]:
        """Return the name of the PyMC distribution, and its keyword arguments."""

    def build_observed_component(
        self, outcomes: Outcomes, matrix: np.ndarray | None = None
    ) -> GraphComponent:
        """Return the likelihood as an observed PyMC variable, or a potential if rows have weights.

        The predictor, less the offset, is `matrix @ beta`, or else the scope's "predictor".
        """
        data = {"response": outcomes.response, "trials": outcomes.trials}
        return self._build_component(_add_observed_variable, outcomes, matrix, data)

    def build_summed_component(
        self,
        outcomes: Outcomes,
        matrix: np.ndarray | None = None,
        r_factor: np.ndarray | None = None,
    ) -> GraphComponent:
        """Return the log likelihood as one summed potential, which is faster to evaluate."""
        if matrix is not None and len(matrix) >= MIN_NUMBA_ROWS:
            return self.build_tiled_component(outcomes, matrix, *np.zeros((2, 0, len(matrix))))
        return self._build_component(
            _add_summed_likelihood, outcomes, matrix, self._build_sum_data(outcomes)
        )

    def build_tiled_component(
        self,
        outcomes: Outcomes,
        matrix: np.ndarray,
        effect_indices: np.ndarray,
        loadings: np.ndarray,
    ) -> GraphComponent:
        """Return the summed log likelihood, evaluated by the compiled kernel.

            eta = matrix @ beta + offset + sum(loadings * effects[effect_indices], axis=0)

        `effects` comes from the scope. `effect_indices` and `loadings` have shape (varying
        coefficients, rows).
        """
        data = self._build_sum_data(outcomes)
        columns = np.array([outcomes.offset, outcomes.frequencies, data.pop("u"), data.pop("v")])
        effect_indices = (effect_indices + matrix.shape[1] + 2).astype(np.uint32)
        data |= {
            "X": matrix,
            "columns": columns,
            "effect_indices": effect_indices,
            "loadings": loadings,
        }
        return GraphComponent(_add_tiled_likelihood, data, (self,))

    def _build_sum_data(self, outcomes: Outcomes) -> dict[str, Any]:
        response, trials = outcomes.response, outcomes.trials
        u, v = (
            statistic + np.zeros(len(response))
            for statistic in self._compute_statistics(response, trials)
        )
        distinct, response_counts = self._count_responses(outcomes)
        constant = (outcomes.frequencies * self._compute_constant(response, trials)).sum()
        return {
            "u": u,
            "v": v,
            "distinct": distinct,
            "response_counts": response_counts,
            "constant": constant,
        }

    def estimate_cost_ns(self, row_count: int, column_count: int) -> float:
        """Estimate the nanoseconds per evaluation of the summed log likelihood."""
        return row_count * (
            column_count / 20 + self.row_cost_ns * (1 if row_count >= MIN_NUMBA_ROWS else 6)
        )

    def _build_component(
        self,
        add_variables: Any,
        outcomes: Outcomes,
        matrix: np.ndarray | None,
        data: Mapping[str, Any],
    ) -> GraphComponent:
        offset = outcomes.offset if outcomes.offset.any() else None
        data = {**data, "X": matrix, "offset": offset, "weights": outcomes.weights}
        present = {name: value for name, value in data.items() if value is not None}
        return GraphComponent(add_variables, present, (self, frozenset(present)))


def _build_predictor(scope: Scope, present: frozenset[str]) -> Any:
    predictor = scope["X"] @ scope["beta"] if "X" in present else scope["predictor"]
    return predictor + scope["offset"] if "offset" in present else predictor


def _add_observed_variable(scope: Scope, family: RowDensity, present: frozenset[str]) -> None:
    import pymc as pm

    predictor, response = _build_predictor(scope, present), scope["response"]
    name, arguments = family._get_pymc_distribution(predictor, scope)
    if "weights" in present:
        log_densities = pm.logp(getattr(pm, name).dist(**arguments), response)
        pm.Potential("y", scope["weights"] @ log_densities)
    else:
        getattr(pm, name)("y", **arguments, observed=response, shape=predictor.shape)


def _add_summed_likelihood(scope: Scope, family: RowDensity, present: frozenset[str]) -> None:
    predictor = _build_predictor(scope, present)
    terms = family.term(
        get_tensor_functions(),
        predictor,
        scope["u"],
        scope["v"],
        *family._get_parameter_pair(scope),
    )
    _add_total_potential(
        scope, family, (terms * scope["weights"] if "weights" in present else terms).sum()
    )


def _add_tiled_likelihood(scope: Scope, family: RowDensity) -> None:
    import pytensor.tensor as pt

    from posterity.models.kernels.glm import KERNELS
    from posterity.models.kernels.op import KernelOp

    # The kernel ignores the padding. A constant would make PyTensor concatenate a batch in a loop.
    auxiliary = [*(scope[label][None] for label in family.parameters), *[scope["beta"][:1]] * 2][:2]
    point = pt.concatenate([scope["beta"], *auxiliary, *scope.get("effects", ())])
    data = (scope[name] for name in ("X", "columns", "effect_indices", "loadings"))
    total = KernelOp(KERNELS[family.term])(point, *data, True)[0]
    _add_total_potential(scope, family, total)


def _add_total_potential(scope: Scope, family: RowDensity, terms: Any) -> None:
    import pymc as pm

    normalizers = family._compute_normalizer(
        get_tensor_functions(), scope["distinct"], *family._get_parameter_pair(scope)
    )
    pm.Potential("y", terms + (scope["response_counts"] * normalizers).sum() + scope["constant"])
