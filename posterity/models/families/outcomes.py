"""The responses of the fitted rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

type Trials = np.ndarray | None


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The response, offset, trials and frequency weights of the fitted rows, each (rows,)."""

    response: np.ndarray
    offset: np.ndarray
    trials: Trials = None
    weights: np.ndarray | None = None

    @property
    def frequencies(self) -> np.ndarray:
        """The frequency weight of each row; 1 if there are no weights."""
        return np.ones(len(self.response)) if self.weights is None else self.weights

    @property
    def observation_counts(self) -> np.ndarray:
        """`frequencies`, with each trial of a binomial row counted as one observation."""
        return self.frequencies if self.trials is None else self.frequencies * self.trials

    def compute_weighted_mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def take(self, indices: Any) -> Outcomes:
        return replace(
            self,
            **{name: array[indices] for name, array in vars(self).items() if array is not None},
        )
