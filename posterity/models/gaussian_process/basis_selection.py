"""Selects the exact Gaussian process or a basis size and margin, and checks the basis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity._utils.parallel import limit_blas_threads
from posterity.diagnostics.verdict import Check
from posterity.exceptions import PosterityError
from posterity.formula.gp_term import GPTerm
from posterity.models.gaussian_process.basis import BasisField, estimate_cutoff_frequency
from posterity.models.gaussian_process.exact import MAX_SITES, ExactField
from posterity.models.gaussian_process.field import Field
from posterity.models.gaussian_process.hyperparameter_grid import PilotModel
from posterity.models.gaussian_process.kernels import Kernel
from posterity.models.gaussian_process.profile import Estimate, find_peaks, get_best
from posterity.models.gaussian_process.residual_scan import find_correlated_width
from posterity.models.terms.gp import compute_distance_range

_MAX_ALWAYS_EXACT_ROWS = 800
_BASIS_SIZES = np.geomspace(100, 40_000, 50).round(-1)
_MAX_CHEAP_SIZE, _MAX_ROUTINE_SIZE, _MAX_DEFAULT_SIZE = 250, 1_500, 3_000
# Up to this many rows per basis function, the exact field is about as fast.
_EXACT_ROWS_PER_FUNCTION = 1.3
# A site's correlation with its reflection in the nearest boundary: its relative variance error.
_TARGET_BOUNDARY_ERROR, _MAX_BOUNDARY_ERROR = 0.02, 0.1
# The basis must be adequate within these log posterior drops: near the mode, and at other modes.
_NEARBY_NATS, _OTHER_MODE_NATS = 1.0, 6.0
_MAX_UNDETECTED_SIZE = 500
_MAX_ITERATIONS = 8
# A sinusoid is most detectable in cells of 0.37 periods, at frequency 2.3 / width; 4 adds slack.
_FREQUENCY_TIMES_WIDTH = 4.0


@dataclass(frozen=True)
class Tolerance:
    """Limits on the omitted variance, as fractions of the noise and posterior variances.

    The smaller limit applies.
    """

    of_noise: float
    of_posterior: float

    def get_limit(self, estimate: Estimate, size: float) -> float:
        # An undetected field keeps its prior, which may need an impractically large basis.
        if not estimate.is_detected and size >= _MAX_UNDETECTED_SIZE:
            return self.of_noise
        return min(self.of_noise, self.of_posterior * estimate.posterior_variance)


# Omitting 0.15 of the posterior variance moves the fitted function by about 0.1 posterior sds.
_IDEAL, _TARGET = Tolerance(0.005, 0.02), Tolerance(0.015, 0.2)
_ADEQUATE, _FAILING = Tolerance(0.025, 0.35), Tolerance(0.05, 0.7)


@dataclass(frozen=True, eq=False)
class Requirements:
    """The requirements that the full-data posterior places on a basis."""

    pilot_model: PilotModel
    estimates: Sequence[Estimate]
    """The plausible estimates, in decreasing order of log posterior."""
    unresolved_width: float | None = None
    """The distance scale of residual correlation that no tried basis resolved, if any."""

    @cached_property
    def margin(self) -> float:
        # Boundary error does not matter for an undetected field.
        detected = [candidate for candidate in self.estimates if candidate.is_detected]
        longest = max(estimate.lengthscale for estimate in [self.estimates[0], *detected])
        return compute_margin(self.pilot_model.kernel, self.pilot_model.sites, longest)

    def compute_size(self, margin: float, tolerance: Tolerance) -> int:
        scales = np.array([estimate.scales for estimate in self.estimates]).T
        widths = np.ptp(self.pilot_model.sites, axis=0) + 2 * margin
        for size in _BASIS_SIZES:
            frequency = estimate_cutoff_frequency(size, widths)
            is_resolved = frequency * (self.unresolved_width or math.inf) >= _FREQUENCY_TIMES_WIDTH
            omitted = compute_omitted_variance(
                self.pilot_model.kernel, scales, frequency, len(widths)
            )
            limits = [tolerance.get_limit(estimate, size) for estimate in self.estimates]
            if is_resolved and (omitted < limits).all():
                break
        return int(size)


def compute_margin(kernel: Kernel, sites: np.ndarray, lengthscale: float) -> float:
    """Return the margin at which the boundary error is within target for `lengthscale`."""
    candidates = np.ptp(sites, axis=0).max() * np.geomspace(0.1, 30, 60)
    boundary_error = kernel.compute_correlation(2 * candidates, lengthscale)
    return float(
        candidates[min((boundary_error > _TARGET_BOUNDARY_ERROR).sum(), len(candidates) - 1)]
    )


def compute_omitted_variance(
    kernel: Kernel, scales: np.ndarray, frequency: float, dimension_count: int
) -> np.ndarray:
    """Return the field's variance above `frequency`, as a fraction of the noise variance.

    The first axis of `scales` holds sigma, sigma_gp and the lengthscale.
    """
    return (scales[1] / scales[0]) ** 2 * kernel.compute_tail_fraction(
        frequency, scales[2], dimension_count
    )


def can_approximate(kernel: Kernel, sites: np.ndarray) -> bool:
    return kernel.smoothness > 1 and sites.shape[1] <= 3


def is_basis_requested(term: GPTerm) -> bool:
    return term.exact is False or term.m is not None or term.c is not None


def check_limits(term: GPTerm, kernel: Kernel, sites: np.ndarray) -> None:
    """Raise if no field can be built for `term`."""
    if is_basis_requested(term) and not can_approximate(kernel, sites):
        raise PosterityError(
            "The Hilbert-space gp takes up to three coordinates, and a kernel smoother than "
            "matern12. Leave out exact=False, m and c."
        )
    if (term.exact or not can_approximate(kernel, sites)) and len(sites) > MAX_SITES:
        raise PosterityError(
            f"An exact gp takes at most {MAX_SITES:,} rows, not {len(sites):,}. For more, leave "
            "out exact=, and use up to three coordinates and a kernel other than matern12."
        )
    if (term.m or 0) > MAX_SITES:
        raise PosterityError(f"gp's m may be at most {MAX_SITES:,}, not {term.m:,}.")


def is_always_exact(term: GPTerm, pilot: PilotModel) -> bool:
    is_small = len(pilot.sites) <= _MAX_ALWAYS_EXACT_ROWS and not is_basis_requested(term)
    return bool(term.exact) or is_small or not can_approximate(pilot.kernel, pilot.sites)


@dataclass(frozen=True, eq=False)
class FieldSelector:
    term: GPTerm
    pilot_model: PilotModel

    def choose_field(self) -> Field:
        term, kernel, sites = self.term, self.pilot_model.kernel, self.pilot_model.sites
        if is_always_exact(term, self.pilot_model):
            return ExactField(kernel, sites)
        margin = (term.c - 1) * np.ptp(sites, axis=0).max() / 2 if term.c else self._choose_margin()
        if term.m:
            return BasisField(kernel, sites, margin, term.m)
        ideal, target, adequate = (
            self.requirements.compute_size(margin, tolerance)
            for tolerance in (_IDEAL, _TARGET, _ADEQUATE)
        )
        size = max(min(ideal, _MAX_CHEAP_SIZE), min(target, _MAX_ROUTINE_SIZE), adequate)
        is_too_large = size > _MAX_DEFAULT_SIZE
        max_exact_rows = MAX_SITES if is_too_large else _EXACT_ROWS_PER_FUNCTION * size
        if len(sites) <= max_exact_rows and not is_basis_requested(term):
            return ExactField(kernel, sites)
        # If the adequate size is too large, the verdict recommends the basis to request.
        return BasisField(kernel, sites, margin, _MAX_ROUTINE_SIZE if is_too_large else size)

    def _choose_margin(self) -> float:
        """Return the margin, preferring the pilot's wider one if cheap: it bounds prediction."""
        requirements = self.requirements
        wide_margin = max(requirements.margin, self._pilot_margin)
        sizes = [
            requirements.compute_size(margin, _TARGET)
            for margin in (requirements.margin, wide_margin)
        ]
        return (
            wide_margin if sizes[1] <= max(1.3 * sizes[0], _MAX_CHEAP_SIZE) else requirements.margin
        )

    @cached_property
    def _pilot_margin(self) -> float:
        pilot = self.pilot_model
        return compute_margin(
            pilot.kernel, pilot.sites, np.quantile(pilot.grid.sample_points()[2], 0.8)
        )

    @cached_property
    def requirements(self) -> Requirements:
        with limit_blas_threads():
            return self._search_bases()

    def _search_bases(self) -> Requirements:
        """Try bases until one is adequate for its own estimates and has uncorrelated residuals.

        A basis attributes finer variation to noise, and so appears adequate by its own estimates.
        Only the residuals reveal a possible mode at a shorter lengthscale.
        """
        pilot, (gap, extent) = self.pilot_model, compute_distance_range(self.pilot_model.sites)
        spans = np.ptp(pilot.sites, axis=0)
        field = BasisField(pilot.kernel, pilot.sites, self._pilot_margin, int(_BASIS_SIZES[0]))
        tried_fields: list[BasisField] = []
        scans: list[list[Estimate]] = []
        width = None
        for _ in range(_MAX_ITERATIONS):
            profile = pilot.build_profile(field)
            shortest = max(gap / 2, 1 / field.frequencies[-1])
            tried_fields.append(field)
            scans.append(profile.scan(shortest, min(4 * extent, 8 * field.margin), refinements=2))
            if len(scans) == 1 or get_best(scans[-1]) is _select_plausible(scans)[0]:
                residuals = profile.compute_residuals(get_best(scans[-1]))
                explained = max(pilot.residuals.var() - residuals.var(), 0)
                width = find_correlated_width(pilot.sites, residuals, explained)
            requirements = Requirements(pilot, _select_plausible(scans))
            margin, size = (
                requirements.margin,
                requirements.compute_size(requirements.margin, _ADEQUATE),
            )
            proposals = [(margin, size)]
            if width:
                # A shorter-lengthscale mode would invalidate the estimates, so try it first.
                narrow_margin = compute_margin(pilot.kernel, pilot.sites, 4 * width)
                frequencies = np.array(
                    [
                        estimate_cutoff_frequency(basis_size, spans + 2 * narrow_margin)
                        for basis_size in _BASIS_SIZES
                    ]
                )
                index = np.searchsorted(frequencies[:-1], _FREQUENCY_TIMES_WIDTH / width)
                proposals.insert(0, (narrow_margin, int(_BASIS_SIZES[index])))
            bases = (
                BasisField(pilot.kernel, pilot.sites, margin, min(size, self._max_search_size))
                for margin, size in proposals
            )
            untried = (
                new for new in bases if not any(_is_covering(old, new) for old in tried_fields)
            )
            if (next_field := next(untried, None)) is None:
                break
            field = next_field
        max_frequency = max(basis.frequencies[-1] for basis in tried_fields)
        is_unresolved = width and max_frequency * width < 0.75 * _FREQUENCY_TIMES_WIDTH
        return Requirements(pilot, requirements.estimates, width if is_unresolved else None)

    @property
    def _max_search_size(self) -> int:
        routine = min(_MAX_ROUTINE_SIZE, max(len(self.pilot_model.sites), int(_BASIS_SIZES[0])))
        return max(routine, self.term.m or 0)

    @cached_property
    def initial_scales(self) -> list[np.ndarray]:
        """The scales at the modes of the full-data posterior, which a subsample can miss."""
        pilot = self.pilot_model
        if not is_always_exact(self.term, pilot) and not self.requirements.unresolved_width:
            return [estimate.scales for estimate in self.requirements.estimates[:2]]
        if not pilot.is_subsampled or len(pilot.sites) > MAX_SITES:
            return []
        profile = pilot.build_profile(ExactField(pilot.kernel, pilot.sites))
        estimates = profile.scan(
            compute_distance_range(pilot.sites)[0], pilot.grid.find_modes()[0, 2]
        )
        return [estimate.scales for estimate in find_peaks(estimates)[:2]]

    def check_basis(self, field: BasisField, draws: np.ndarray) -> Check:
        """Check `field` against its scale `draws`, shape (3, draws), and the basis search."""
        kernel, spans, requirements = field.kernel, np.ptp(field.sites, axis=0), self.requirements
        best, frequency = requirements.estimates[0], field.frequencies[-1]
        omitted = max(
            float(
                np.median(
                    compute_omitted_variance(kernel, scales, frequency, field.dimension_count)
                )
            )
            for scales in (draws, best.scales)
        )
        limit, lengthscale = _FAILING.get_limit(best, math.inf), float(np.median(draws[2]))
        boundary_error = float(kernel.compute_correlation(np.array(2 * field.margin), lengthscale))
        margin = max(requirements.margin, compute_margin(kernel, field.sites, lengthscale))
        c = math.ceil(10 + 20 * margin / spans.max()) / 10
        size = requirements.compute_size((c - 1) * spans.max() / 2, _TARGET)
        if omitted >= limit:
            size = max(size, round(1.5 * field.size))
        remedies = [f"gp(..., m={size}, c={c})"] if size <= MAX_SITES else []
        remedies += ["gp(..., exact=True)" if len(field.sites) <= MAX_SITES else "a smaller region"]
        description = (
            f"omits {omitted:.2%} of the noise variance; {boundary_error:.1%} error at the edge"
        )
        if width := requirements.unresolved_width:
            description = (
                f"leaves residuals correlated over distances of {width:.3g}, and {description}"
            )
        return Check(
            "GP basis",
            description,
            f"under {limit:.2%}; under {_MAX_BOUNDARY_ERROR:.0%}",
            bool(omitted < limit and boundary_error < _MAX_BOUNDARY_ERROR and not width),
            f"The gp's approximation is too coarse: it {description}.",
            f"Fit again with {' or '.join(remedies)}.",
        )


def _is_covering(basis: BasisField, other: BasisField) -> bool:
    """Whether `other` has no markedly wider box or higher frequency than `basis`."""
    return (
        other.margin < 1.5 * basis.margin and other.frequencies[-1] < 1.15 * basis.frequencies[-1]
    )


def _select_plausible(scans: Sequence[Sequence[Estimate]]) -> list[Estimate]:
    """Return the estimates near the best one and at other modes, best first."""
    scan = max(scans, key=lambda estimates: get_best(estimates).log_posterior)
    best = get_best(scan)
    nearby = [
        estimate for estimate in scan if estimate.log_posterior > best.log_posterior - _NEARBY_NATS
    ]
    other_modes = [
        peak
        for estimates in scans
        for peak in find_peaks(estimates)
        if peak.log_posterior > best.log_posterior - _OTHER_MODE_NATS
        and abs(math.log(peak.lengthscale / best.lengthscale)) > math.log(3)
    ]
    return sorted(
        dict.fromkeys([*other_modes, *nearby]), key=lambda estimate: -estimate.log_posterior
    )
