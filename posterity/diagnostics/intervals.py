"""Credible intervals, with one meaning of `prob` and `interval` everywhere."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from posterity.exceptions import PosterityError, get_choice

_INTERVAL_NAMES = {"hdi": "highest-density", "eti": "equal-tailed"}


@dataclass(frozen=True)
class IntervalSpec:
    """The probability and kind of a credible interval."""

    prob: float = 0.95
    interval: str = "hdi"

    def __post_init__(self) -> None:
        if not isinstance(self.prob, Real) or not 0 < self.prob < 1:
            raise PosterityError(f"prob must be between 0 and 1, such as 0.95, not {self.prob!r}.")
        get_choice("interval", self.interval, _INTERVAL_NAMES)

    def __str__(self) -> str:
        return f"{100 * self.prob:g}% {_INTERVAL_NAMES[self.interval]} interval"

    @property
    def tail_probabilities(self) -> list[float]:
        return [(1 - self.prob) / 2, (1 + self.prob) / 2]

    @property
    def attrs(self) -> dict[str, object]:
        return {"prob": self.prob, "interval": self.interval}

    def compute_bounds(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds over the last axis of `draws`.

        Except for ties, they equal ArviZ's, whose loop is too slow to run for every row of a table.
        """
        draw_count = draws.shape[-1]
        index_offset = int(self.prob * draw_count)
        ordered = _sort_tails(draws, draw_count - index_offset + 1)
        if self.interval == "eti":
            below, fraction = np.divmod(np.array(self.tail_probabilities) * (draw_count - 1), 1)
            indices = below.astype(int)
            bounds = ordered[..., indices]
            bounds = bounds + fraction * (
                ordered[..., np.minimum(indices + 1, draw_count - 1)] - bounds
            )
        else:
            start = _find_shortest_interval(
                ordered[..., : draw_count - index_offset], ordered[..., index_offset:]
            )
            bounds = np.take_along_axis(
                ordered, np.stack([start, start + index_offset], axis=-1), axis=-1
            )
        return bounds[..., 0], bounds[..., 1]

    def summarize(self, draws: np.ndarray) -> np.ndarray:
        """Return the mean, sd, lower and upper bound of `draws`, (..., draws), as (..., 4)."""
        mean, variance = compute_moments(draws, ddof=min(1, draws.shape[-1] - 1))
        return np.stack([mean, np.sqrt(variance), *self.compute_bounds(draws)], axis=-1)


def compute_moments(draws: np.ndarray, ddof: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance over the last axis, in half the time of NumPy's two calls."""
    mean = draws.mean(axis=-1)
    deviations = draws - mean[..., None]
    return mean, np.vecdot(deviations, deviations) / (draws.shape[-1] - ddof)


def _sort_tails(draws: np.ndarray, length: int) -> np.ndarray:
    """Return a copy whose first and last `length` elements on the last axis are in sorted order."""
    # Counts have many ties, which speed a sort and slow a partition.
    if 4 * length > draws.shape[-1] or (draws[..., 0] == np.floor(draws[..., 0])).all():
        return np.sort(draws, axis=-1)
    # NumPy vectorises a partition about one index, but not about two.
    ordered = np.array(draws, order="C")
    ordered.partition(length)
    ordered[..., length:].partition(-length)
    ordered[..., :length].sort()
    ordered[..., -length:].sort()
    return ordered


def _find_shortest_interval(lowers: np.ndarray, uppers: np.ndarray) -> np.ndarray:
    """Return the index of the shortest interval along the last axis of `lowers` and `uppers`.

    Among equal widths, as with counts, it selects the interval that contains the most draws. An
    interval is repeated once for each draw that it contains beyond the required number.
    """
    widths, indices = uppers - lowers, np.arange(lowers.shape[-1])
    is_shortest = ~(widths > widths.min(axis=-1, keepdims=True))
    is_repeat = np.zeros(widths.shape, dtype=bool)
    is_repeat[..., 1:] = is_shortest[..., :-1] & (lowers[..., 1:] == lowers[..., :-1])
    run_lengths = indices - np.maximum.accumulate(indices * ~is_repeat, axis=-1)
    # NaN sorts last, so selecting the last interval propagates it.
    has_nan = np.isnan(widths[..., -1])
    return np.where(has_nan, indices[-1], np.argmax((run_lengths + 1) * is_shortest, axis=-1))


SUMMARY_COLUMNS = ["mean", "sd", "lower", "upper"]
