"""An SMC kernel whose proposal does not depend on the parameters' units. It imports PyMC."""

import numpy as np
from pymc.smc.kernels import IMH
from scipy import stats

_RELATIVE_JITTER = 1e-7


class ScaleInvariantIMH(IMH):
    """PyMC's independence kernel, with the proposal's covariance factorised by QR.

    PyMC's own fails when the variances span ten orders of magnitude, as with an intercept and the
    slope of a calendar year, and its fixed jitter swamps a parameter with an sd below 0.001.
    """

    def tune(self) -> None:
        particles = np.asarray(self.tempered_posterior)
        mean, sds = particles.mean(axis=0), particles.std(axis=0)
        jitter = np.diag(_RELATIVE_JITTER * np.where(sds > 0, sds, 1.0))
        deviations = (particles - mean) / np.sqrt(len(particles))
        upper = np.linalg.qr(np.vstack([deviations, jitter]), mode="r")
        covariance = stats.Covariance.from_cholesky(upper.T * np.sign(np.diag(upper)))
        self.proposal_dist = stats.multivariate_normal(mean, covariance)
