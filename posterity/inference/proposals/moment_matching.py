"""Gaussian variational approximation, since in high dimensions the mode is far from the mean.

Under the optimal Gaussian the expected gradient is zero, and the expected negative Hessian is its
precision (Opper and Archambeau 2009, Neural Computation 21). Gradients at a few points per
parameter estimate both expectations, where importance sampling would need thousands.
"""

from typing import TYPE_CHECKING

import numpy as np

from posterity._utils.progress import Progress
from posterity.inference.transforms import Gaussian

if TYPE_CHECKING:
    from posterity.inference.pytensor.density import Density

# Random rotations per iteration. Early iterations tolerate more noise.
_ROTATION_COUNTS = (1, 1, 2, 4)
_KL_TOLERANCE = 0.05


def fit_variational_gaussian(
    density: Density, gaussian: Gaussian, rng: np.random.Generator, progress: Progress
) -> Gaussian:
    """Refine `gaussian`, over unconstrained points, stopping if `density` is far from Normal."""
    size = len(gaussian.mean)
    for rotation_count in _ROTATION_COUNTS:
        progress.update("Fitting a proposal")
        # Antithetic points on orthogonal axes integrate a cubic exactly.
        axes = np.linalg.qr(rng.standard_normal((rotation_count, size, size))).Q.reshape(-1, size)
        offsets = np.sqrt(size) * np.vstack([axes, -axes])
        values, gradients = density.logp_and_gradient(gaussian.unstandardize(offsets))
        if not (np.isfinite(values).all() and (np.abs(gradients) < 1e150).all()):
            break
        standard_gradients = gradients @ gaussian.scale_matrix
        curvature = -offsets.T @ standard_gradients / len(offsets)
        eigenvalues, eigenvectors = np.linalg.eigh((curvature + curvature.T) / 2)
        if not 0.1 < eigenvalues[0] <= eigenvalues[-1] < 10:
            break
        whitening = eigenvectors / np.sqrt(eigenvalues)
        step = standard_gradients.mean(axis=0) @ whitening
        gaussian = Gaussian(
            gaussian.unstandardize(whitening @ step), gaussian.scale_matrix @ whitening
        )
        if step @ step / 2 + (np.log(eigenvalues) ** 2).sum() / 4 < _KL_TOLERANCE:
            break
    return gaussian
