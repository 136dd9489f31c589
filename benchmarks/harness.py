"""Measures work, and sets one measurement against another."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from arviz_stats.base import array_stats

# Right answers differ by more standard errors than this about once in two million comparisons.
_MAX_Z_SCORE = 5.0


@dataclass(frozen=True)
class Row:
    """A ratio above 1 is in our favour: more of a rate (a unit ending in /s), less of the rest."""

    columns: ClassVar = ("Work", "Ours", "Against", "Theirs", "Ratio", "Target")
    work: str
    ours: float
    against: str
    theirs: float
    unit: str = "s"
    target: float | None = None
    is_capped: bool = False
    """Whether the peer was stopped early, so that the true ratio is higher."""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours

    @property
    def is_missed(self) -> bool:
        return self.target is not None and not self.ratio >= self.target

    def __str__(self) -> str:
        over = "over " * self.is_capped
        target = "" if self.target is None else f"{self.target:g}x{' MISSED' * self.is_missed}"
        ours, theirs = (f"{_format_value(value)} {self.unit}" for value in (self.ours, self.theirs))
        ratio = f"{over}{_format_value(self.ratio)}x"
        return format_line(self.work, ours, self.against, over + theirs, ratio, target)


@dataclass(frozen=True)
class ScalingRow:
    """Seconds on a small table and on a large one, and MiB on the large."""

    columns: ClassVar = ("Work", "First", "Small", "Large", "MiB", "Against", "Ratios")
    is_missed: ClassVar = False
    work: str
    first: float
    ours: tuple[float, float]
    peak_mib: float
    against: str
    theirs: tuple[float, float]

    def __str__(self) -> str:
        times = (
            f"{seconds:.2g} s" if seconds >= 1e-3 else "under 1 ms"
            for seconds in (self.first, *self.ours)
        )
        ratios = ", ".join(
            f"{_format_value(ratio)}x" for ratio in np.divide(self.theirs, self.ours)
        )
        return format_line(self.work, *times, f"{self.peak_mib:,.0f}", self.against, ratios)


def format_line(*cells: str) -> str:
    """Of a Markdown table."""
    return f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |"


def _format_value(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def time_call[T](work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def measure_seconds(work: Callable[[], Any], repeats: int = 3, warm: bool = True) -> float:
    """The median wall time, after one untimed call if `warm`."""
    if warm:
        work()
    return statistics.median(time_call(work)[0] for _ in range(repeats))


def measure_capped_seconds(
    work: Callable[..., Any], *arguments: Any, cap: float
) -> tuple[float, bool]:
    """The wall time of a module-level function in a new process, and whether `cap` stopped it."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(callable, (work,))  # imports its module before the clock starts
        try:
            return time_call(lambda: pool.apply_async(work, arguments).get(cap))[0], False
        except multiprocessing.TimeoutError:
            return cap, True


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mib: float


def measure_usage(work: Callable[[], Any]) -> Usage:
    """The wall time, and how far the process's memory rises meanwhile."""

    def peak() -> float:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    Path("/proc/self/clear_refs").write_text("5")  # lowers the peak to what is held now
    before, (took, _) = peak(), time_call(work)
    return Usage(took, max(peak() - before, 0.0))


def run_in_new_process(code: str) -> Usage:
    """The wall time and peak memory of `python -c code`, imports included."""
    # A forked child's ru_maxrss starts from its parent's, so the child reads its own peak.
    peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", code + peak]
    took, done = time_call(lambda: subprocess.run(command, capture_output=True, env=environment))
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return Usage(took, int(done.stdout.split()[-1]) / 1024)


@dataclass(frozen=True)
class SamplingMeasurement:
    """A sampler's speed, and its draws for data set 1, as (chain, draw, parameter)."""

    seconds: float
    ess_per_second: float
    draws: np.ndarray


def measure_sampling[T](
    sample: Callable[[T], np.ndarray],
    make_data: Callable[[int], T],
    repeats: int = 3,
    warm_up: Callable[[T], Any] | None = None,
) -> SamplingMeasurement:
    """Medians over `make_data(1)` to `make_data(repeats)`, after warming up on `make_data(0)`."""
    (warm_up or sample)(make_data(0))
    times, rates = [], []
    for seed in range(repeats, 0, -1):
        data = make_data(seed)
        took, draws = time_call(lambda data=data: sample(data))
        times.append(took)
        rates.append(compute_min_ess(draws) / took)
    return SamplingMeasurement(statistics.median(times), statistics.median(rates), draws)


def compute_min_ess(draws: np.ndarray) -> float:
    return float(array_stats.ess(np.moveaxis(draws, 2, 0), method="bulk").min())


def get_draws(fit: Any, labels: list[str] | None = None) -> np.ndarray:
    """A fit's draws as (chain, draw, parameter). A fit that fails its verdict earns no timing."""
    if not fit.verdict.ok:
        raise RuntimeError(str(fit.verdict))
    return np.stack([fit.chains[label] for label in labels or fit.labels], axis=2)


def require_agreement(ours: np.ndarray, theirs: np.ndarray) -> None:
    """Raise unless each parameter's mean and sd agree within Monte Carlo error."""
    both = [np.moveaxis(draws, 2, 0) for draws in (ours, theirs)]
    for name, statistic in (("mean", np.mean), ("sd", np.std)):
        gaps = np.subtract(*(statistic(draws, axis=(1, 2)) for draws in both))
        errors = np.abs(gaps) / np.hypot(*(array_stats.mcse(draws, method=name) for draws in both))
        if not errors.max() < _MAX_Z_SCORE:
            raise RuntimeError(
                f"The posteriors differ: the {name} of parameter {errors.argmax()} "
                f"by {errors.max():.1f} standard errors."
            )


def build_ess_row(
    work: str,
    ours: SamplingMeasurement,
    peers: Mapping[str, SamplingMeasurement],
    target: float | None = None,
) -> Row:
    """The smallest bulk ESS per second against the fastest peer's, once all posteriors agree."""
    for peer in peers.values():
        require_agreement(ours.draws, peer.draws)
    name = max(peers, key=lambda name: peers[name].ess_per_second)
    return Row(work, ours.ess_per_second, name, peers[name].ess_per_second, "ESS/s", target)
