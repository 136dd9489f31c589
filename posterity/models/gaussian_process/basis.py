"""Hilbert-space approximation of a Gaussian process (Solin and Särkkä 2020; PyMC's `HSGP`).

    f(x) = sum_j sqrt(S(|w_j|)) phi_j(x) z_j,     z_j ~ Normal(0, 1)

S is the spectral density, and phi_j is the Laplacian eigenfunction of frequency w_j on a box.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from posterity.exceptions import PosterityError, format_list
from posterity.models.gaussian_process.field import Correlation, Field, Spectrum
from posterity.models.gaussian_process.kernels import JITTER, Kernel
from posterity.models.graph_spec import GraphComponent, Scope
from posterity.numerics.least_squares import triangularize_rows

_ROWS_PER_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class BasisField(Field):
    margin: float
    """The distance from the sites' bounding box to the domain boundary."""
    size: int
    """The number of basis functions; those of lowest frequency are used."""

    @cached_property
    def _box(self) -> tuple[np.ndarray, np.ndarray]:
        """The domain's lower corner and widths, each of shape (dimensions,)."""
        return self.sites.min(axis=0) - self.margin, np.ptp(self.sites, axis=0) + 2 * self.margin

    @cached_property
    def _wave_numbers(self) -> np.ndarray:
        """Each basis function's number of half periods per axis, shape (size, dimensions)."""
        widths = self._box[1]
        cutoff = estimate_cutoff_frequency(self.size, widths)
        while True:
            counts = np.ceil(cutoff * widths / math.pi).astype(int)
            wave_numbers = np.indices(counts).reshape(self.dimension_count, -1).T + 1
            frequencies = np.linalg.norm(wave_numbers * math.pi / widths, axis=1)
            if (frequencies <= cutoff).sum() >= self.size:
                return wave_numbers[np.argsort(frequencies, kind="stable")[: self.size]]
            cutoff *= 1.3

    @cached_property
    def frequencies(self) -> np.ndarray:
        return np.linalg.norm(self._wave_numbers * math.pi / self._box[1], axis=1)

    def compute_features(self, sites: np.ndarray) -> np.ndarray:
        """Return the basis functions at `sites` (sites, dimensions), with shape (sites, size)."""
        corner, widths = self._box
        low, high = corner + self.margin / 2, corner + widths - self.margin / 2
        if (is_outside := ((sites < low) | (sites > high)).any(axis=1)).any():
            # The basis functions vanish at the boundary, and so does the posterior variance.
            site_text, low_text, high_text = (
                format_list(f"{coordinate:g}" for coordinate in point)
                for point in (sites[is_outside.argmax()], low, high)
            )
            raise PosterityError(
                f"The site ({site_text}) is too far from the fitted ones for the gp's "
                f"approximation, which holds from ({low_text}) to ({high_text}). "
                "Fit again with a wider box, as in gp(x, y, c=3), or with exact=True."
            )
        features = np.full((len(sites), self.size), np.sqrt(2 / widths).prod())
        for angles, wave_numbers in zip(
            (math.pi * (sites - corner) / widths).T, self._wave_numbers.T, strict=True
        ):
            features *= np.sin(np.outer(angles, np.arange(wave_numbers.max() + 1)))[:, wave_numbers]
        return features

    def iterate_features(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield blocks of the fitted rows, each with its features."""
        for start in range(0, len(self.sites), _ROWS_PER_BLOCK):
            rows = slice(start, start + _ROWS_PER_BLOCK)
            yield rows, self.compute_features(self.sites[rows])

    def compute_cross_products(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return F'F and F'columns, for the features F of the fitted rows."""
        gram, products = np.zeros((self.size, self.size)), np.zeros((self.size, columns.shape[1]))
        for rows, features in self.iterate_features():
            gram += features.T @ features
            products += features.T @ columns[rows]
        return gram, products

    def _compute_spectral_sds(self, lengthscale: float) -> np.ndarray:
        return self.kernel.compute_spectral_sds(self.frequencies, lengthscale, self.dimension_count)

    def reduce_rows(self, columns: np.ndarray) -> tuple[Correlation, np.ndarray, np.ndarray]:
        size, r_factor = self.size, np.empty((0, self.size + columns.shape[1]))
        for rows, features in self.iterate_features():
            r_factor = triangularize_rows(
                np.vstack([r_factor, np.hstack([features, columns[rows]])])
            )
        correlation = Correlation(
            self.kernel, r_factor[:size, :size].copy(), self.frequencies, self.dimension_count
        )
        return correlation, r_factor[:size, size:], r_factor[size:, size:]

    def compute_covariances(
        self, correlation: Correlation, lengthscale: float, sites: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        sds = self._compute_spectral_sds(lengthscale)
        features = self.compute_features(sites) * sds
        return features @ (correlation.geometry * sds).T, (features**2).sum(axis=1)

    def sample_prior(
        self, correlation: Correlation, lengthscale: float, sites: np.ndarray, count: int, rng: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        weights = self._compute_spectral_sds(lengthscale)[:, None] * rng.standard_normal(
            (self.size, count)
        )
        return self.compute_features(sites) @ weights, correlation.geometry @ weights

    def build_projection(self, sites: np.ndarray) -> tuple[Any, Spectrum]:
        features = self.compute_features(sites)
        products = features.T @ features

        def compute_spectrum(lengthscale: float) -> tuple[np.ndarray, np.ndarray]:
            sds = self._compute_spectral_sds(lengthscale)
            values, vectors = np.linalg.eigh(products * np.outer(sds, sds))
            is_retained = values > 1e-14 * values[-1]
            return values[is_retained], sds[:, None] * vectors[:, is_retained] / np.sqrt(
                values[is_retained]
            )

        return features, compute_spectrum

    def build_observed_component(self, data: dict[str, np.ndarray]) -> GraphComponent:
        counts = self._wave_numbers.max(axis=0)
        # PyMC orders the full tensor product of wave numbers as np.meshgrid does.
        flat_indices = np.arange(counts.prod()).reshape(
            np.meshgrid(*map(np.arange, counts))[0].shape
        )
        retained_indices = (
            flat_indices.swapaxes(0, 1) if self.dimension_count > 1 else flat_indices
        )[tuple(self._wave_numbers.T - 1)]
        shape = (tuple(counts.tolist()), tuple(self._box[1] / 2), self.size)
        return GraphComponent(
            _add_hsgp_likelihood,
            data | {"sites": self.sites, "kept": retained_indices},
            (self.kernel, *shape),
        )

    def __str__(self) -> str:
        c = 1 + 2 * self.margin / np.ptp(self.sites, axis=0).max()
        return f"Hilbert-space, m={self.size}, c={c:.3g}"


def estimate_cutoff_frequency(size: float, widths: np.ndarray) -> float:
    """Estimate by Weyl's law the frequency of eigenfunction `size` on a box of `widths`."""
    dimension_count = len(widths)
    unit_ball_volume = math.pi ** (dimension_count / 2) / math.gamma(dimension_count / 2 + 1)
    return 2 * math.pi * (size / (unit_ball_volume * widths.prod())) ** (1 / dimension_count)


def _add_hsgp_likelihood(
    scope: Scope, kernel: Kernel, counts: tuple[int, ...], half_widths: tuple[float, ...], size: int
) -> None:
    import pymc as pm

    covariance = kernel.to_pymc(len(counts), scope["lengthscale"])
    features, sds = pm.gp.HSGP(counts, half_widths, cov_func=covariance).prior_linearized(
        scope["sites"]
    )
    weights = scope["sigma_gp"] * sds[scope["kept"]] * pm.Normal("gp_weights", shape=size)
    mean = scope["X"] @ scope["beta"] + features[:, scope["kept"]] @ weights
    noise_sd = pm.math.sqrt(scope["sigma"] ** 2 + JITTER * scope["sigma_gp"] ** 2)
    pm.Normal("y", mean, noise_sd, observed=scope["response"], shape=mean.shape)
