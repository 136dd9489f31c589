"""Mixtures of multivariate t distributions, fitted to weighted points by EM."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

# For each defensive copy of a component: its fraction of the defensive weight, and its df.
_DEFENSIVE_LAYERS = ((6 / 7, 3.0), (1 / 7, 1.0))


@dataclass(frozen=True, eq=False)
class Component:
    """A weighted multivariate t with scale S S', where S is `scale_matrix`."""

    weight: float
    mean: np.ndarray
    scale_matrix: np.ndarray
    df: float

    @cached_property
    def _inverse_scale(self) -> np.ndarray:
        return np.linalg.inv(self.scale_matrix)

    @cached_property
    def _log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.scale_matrix).logabsdet)

    def compute_squared_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the squared Mahalanobis distances of `points` of shape (count, size)."""
        standard = (points - self.mean) @ self._inverse_scale.T
        return np.einsum("ij,ij->i", standard, standard)

    def get_layers(self, defensive_weight: float) -> list[tuple[float, float, float]]:
        """Return (weight, df, variance factor) for this t and for each of its defensive copies."""
        widening = 1 + 16 / len(self.mean)
        defensive_layers = [
            (self.weight * defensive_weight * fraction, df, widening)
            for fraction, df in _DEFENSIVE_LAYERS
            if defensive_weight
        ]
        return [(self.weight * (1 - defensive_weight), self.df, 1.0), *defensive_layers]

    def compute_layer_log_densities(
        self, distances: np.ndarray, defensive_weight: float = 0.0
    ) -> list[np.ndarray]:
        """Return log(weight * density) of each layer, at the squared `distances`."""
        size, log_densities = len(self.mean), []
        for weight, df, widening in self.get_layers(defensive_weight):
            constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) + math.log(weight)
            constant -= size / 2 * math.log(df * widening * math.pi) + self._log_determinant
            log_densities.append(
                constant - (df + size) / 2 * np.log(1 + distances / (df * widening))
            )
        return log_densities


@dataclass(frozen=True, eq=False)
class Mixture:
    components: tuple[Component, ...]
    defensive_weight: float = 0.0
    """The total weight of the wide, heavy-tailed copies, which cover regions that the fit
    missed.
    """

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        layers = np.array(
            [component.get_layers(self.defensive_weight) for component in self.components]
        )
        weights, dfs, widenings = layers.reshape(-1, 3).T
        layer_indices = np.searchsorted(np.cumsum(weights)[:-1], rng.random(count))
        radii = np.sqrt((dfs * widenings)[layer_indices] / rng.chisquare(dfs[layer_indices]))
        points = radii[:, None] * rng.standard_normal((count, len(self.components[0].mean)))
        for index, component in enumerate(self.components):
            rows = (
                np.flatnonzero(layer_indices // layers.shape[1] == index)
                if layers[1:].size
                else ...
            )
            points[rows] = component.mean + points[rows] @ component.scale_matrix.T
        return points

    def compute_layer_log_densities(self, points: np.ndarray) -> np.ndarray:
        """Return log(weight * density), of shape (components * layers, points)."""
        log_densities = (
            c.compute_layer_log_densities(
                c.compute_squared_distances(points), self.defensive_weight
            )
            for c in self.components
        )
        return np.array([layer for layers in log_densities for layer in layers])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return logsumexp(self.compute_layer_log_densities(points))

    def scale_components(self, factor: float) -> Mixture:
        return Mixture(
            tuple(
                replace(component, scale_matrix=factor * component.scale_matrix)
                for component in self.components
            )
        )

    def with_tails(self, df: float, defensive_weight: float) -> Mixture:
        return Mixture(
            tuple(replace(component, df=df) for component in self.components), defensive_weight
        )

    def fit_by_em(self, points: np.ndarray, weights: np.ndarray, rounds: int) -> Mixture:
        """Take EM steps on `points` with normalised `weights` (Cappé et al. 2008, Stat. Comput.
        18).
        """
        components, size = self.components, points.shape[1]
        for _ in range(rounds):
            distances = [component.compute_squared_distances(points) for component in components]
            pairs = zip(components, distances, strict=True)
            log_densities = np.array(
                [
                    component.compute_layer_log_densities(distance)[0]
                    for component, distance in pairs
                ]
            )
            responsibilities = np.exp(log_densities - logsumexp(log_densities)) * weights
            fitted = []
            for previous, responsibility, distance in zip(
                components, responsibilities, distances, strict=True
            ):
                total = responsibility.sum()
                ess = total**2 / max(responsibility @ responsibility, 1e-300)
                point_weights = responsibility * (previous.df + size) / (previous.df + distance)
                # The previous estimate counts as size + 2 points, so a component with no weight is
                # unchanged.
                data_weight = ess / (ess + size + 2)
                point_weights *= data_weight / max(point_weights.sum(), 1e-300)
                mean = point_weights @ points + (1 - data_weight) * previous.mean
                offsets = points - mean
                scale = (offsets.T * point_weights) @ offsets + (
                    1 - data_weight
                ) * previous.scale_matrix @ previous.scale_matrix.T
                scale[np.diag_indices(size)] *= 1 + 1e-10
                fitted.append(Component(total + 0.01, mean, np.linalg.cholesky(scale), previous.df))
            components = build_normalized_mixture(fitted).components
        return Mixture(components)


def build_normalized_mixture(components: list[Component]) -> Mixture:
    total = sum(component.weight for component in components)
    return Mixture(
        tuple(replace(component, weight=component.weight / total) for component in components)
    )


def logsumexp(terms: np.ndarray) -> np.ndarray:
    """Reduce the first axis of finite `terms`; several times faster than SciPy's general
    function.
    """
    maximum = terms.max(axis=0)
    return maximum + np.log(np.exp(terms - maximum).sum(axis=0))
