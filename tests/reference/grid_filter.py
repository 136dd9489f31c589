"""A local-level model with any likelihood, filtered and smoothed on a fine grid."""

from dataclasses import dataclass

import numpy as np
from scipy import stats


@dataclass
class GridFilter:
    """`likelihood` is (steps, levels); a row of ones is a step with no response."""

    levels: np.ndarray
    start: np.ndarray
    likelihood: np.ndarray
    sd: float

    def __post_init__(self):
        self.transition = stats.norm.pdf(self.levels[:, None], self.levels, self.sd)
        self.transition /= self.transition[:, len(self.levels) // 2].sum()
        density, self.filtered, self.one_step = self.start, [], []
        for row in self.likelihood:
            self.one_step.append(np.log(total := density @ row))
            self.filtered.append(density * row / total)
            density = self.transition @ self.filtered[-1]
        self.log_evidence = sum(self.one_step)

    def compute_smoothed_moments(self):
        """Return the level's first two raw moments at each step, shape (steps, 2)."""
        backward_message, moments = np.ones(len(self.levels)), []
        for row, density in zip(self.likelihood[::-1], self.filtered[::-1], strict=True):
            posterior = density * backward_message / (density @ backward_message)
            moments.append([posterior @ self.levels, posterior @ self.levels**2])
            backward_message = self.transition @ (backward_message * row)
            backward_message /= backward_message.max()
        return np.array(moments[::-1])


def compute_mean_and_sd(weights, first_moments, second_moments):
    mean = np.tensordot(weights, first_moments, 1)
    return mean, np.sqrt(np.tensordot(weights, second_moments, 1) - mean**2)
