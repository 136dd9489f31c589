"""Row log densities of each family, omitting terms that do not depend on the predictor.

A term has the signature `term(backend, eta, u, v, a, b)`: `eta` is the linear predictor, `u` and
`v` are statistics of the response, and `a` and `b` are the family parameters. `backend` provides
the elementary functions, so one definition serves NumPy, PyTensor and numba. The `*_gradients`
functions return the derivatives with respect to (eta, a, b), and only numba uses them.
"""

from typing import Any

type Gradients = tuple[float, float, float]


def compute_gaussian_term(backend: Any, eta: Any, y: Any, _: Any, sigma: Any, __: Any) -> Any:
    return (y - eta) ** 2 * (-0.5 / sigma**2)


def compute_gaussian_gradients(
    backend: Any, eta: float, y: float, _: float, sigma: float, __: float
) -> Gradients:
    return (y - eta) / sigma**2, (y - eta) ** 2 / sigma**3, 0.0


def compute_student_term(backend: Any, eta: Any, y: Any, _: Any, sigma: Any, nu: Any) -> Any:
    return backend.log1p((y - eta) ** 2 * (sigma * sigma * nu) ** -1.0) * (-0.5 * (nu + 1))


def compute_student_gradients(
    backend: Any, eta: float, y: float, _: float, sigma: float, nu: float
) -> Gradients:
    residual, scaled_variance = y - eta, sigma * sigma * nu
    score = (nu + 1) * residual / (scaled_variance + residual * residual)
    return (
        score,
        score * residual / sigma,
        (score * residual / nu - backend.log1p(residual * residual / scaled_variance)) / 2,
    )


def compute_logit_term(backend: Any, eta: Any, successes: Any, trials: Any, _: Any, __: Any) -> Any:
    return successes * eta - trials * backend.softplus(eta)


def compute_logit_gradients(
    backend: Any, eta: float, successes: float, trials: float, _: Any, __: Any
) -> Gradients:
    return successes - trials * backend.sigmoid(eta), 0.0, 0.0


def compute_probit_term(
    backend: Any, eta: Any, successes: Any, failures: Any, _: Any, __: Any
) -> Any:
    return successes * backend.log_ndtr(eta) + failures * backend.log_ndtr(-eta)


def compute_probit_gradients(
    backend: Any, eta: float, successes: float, failures: float, _: Any, __: Any
) -> Gradients:
    return (
        successes * backend.log_ndtr_derivative(eta) - failures * backend.log_ndtr_derivative(-eta),
        0.0,
        0.0,
    )


def compute_signed_probit_term(backend: Any, eta: Any, sign: Any, _: Any, __: Any, ___: Any) -> Any:
    return backend.log_ndtr(sign * eta)


def compute_signed_probit_gradients(
    backend: Any, eta: float, sign: float, _: Any, __: Any, ___: Any
) -> Gradients:
    return sign * backend.log_ndtr_derivative(sign * eta), 0.0, 0.0


def compute_poisson_term(backend: Any, eta: Any, y: Any, _: Any, __: Any, ___: Any) -> Any:
    return y * eta - backend.exp(eta)


def compute_poisson_gradients(
    backend: Any, eta: float, y: float, _: Any, __: Any, ___: Any
) -> Gradients:
    return y - backend.exp(eta), 0.0, 0.0


def compute_negative_binomial_term(
    backend: Any, eta: Any, y: Any, _: Any, phi: Any, __: Any
) -> Any:
    return y * eta - (y + phi) * backend.log1p(backend.exp(eta) / phi)


def compute_negative_binomial_gradients(
    backend: Any, eta: float, y: float, _: Any, phi: float, __: Any
) -> Gradients:
    ratio = backend.exp(eta) / phi
    weighted_ratio = (y + phi) * (ratio / (1 + ratio))
    return y - weighted_ratio, weighted_ratio / phi - backend.log1p(ratio), 0.0


def compute_gamma_term(backend: Any, eta: Any, log_y: Any, _: Any, phi: Any, __: Any) -> Any:
    residual = log_y - eta
    return phi * (1 + residual - backend.exp(residual))


def compute_gamma_gradients(
    backend: Any, eta: float, log_y: float, _: Any, phi: float, __: Any
) -> Gradients:
    ratio = backend.exp(log_y - eta)
    return phi * (ratio - 1), 1 + log_y - eta - ratio, 0.0


def compute_beta_term(backend: Any, eta: Any, log_y: Any, log1m_y: Any, phi: Any, _: Any) -> Any:
    odds = backend.exp(eta)
    beta = phi / (1 + odds)
    alpha = beta * odds
    return alpha * log_y + beta * log1m_y - backend.lgamma(alpha) - backend.lgamma(beta)


def compute_beta_gradients(
    backend: Any, eta: float, log_y: float, log1m_y: float, phi: float, _: Any
) -> Gradients:
    odds = backend.exp(eta)
    complement = 1 / (1 + odds)
    mean = odds * complement
    alpha_score, beta_score = (
        log_y - backend.digamma(mean * phi),
        log1m_y - backend.digamma(complement * phi),
    )
    return (
        phi * mean * complement * (alpha_score - beta_score),
        mean * alpha_score + complement * beta_score,
        0.0,
    )
