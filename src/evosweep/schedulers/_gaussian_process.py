"""The time-varying Gaussian process of PB2 (Bogunovic et al. 2016).

A row of inputs is a time t and then a place z, all scaled to [0, 1].
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

_JITTER = 1e-6  # of the variance: keeps two equal rows from making a covariance singular


class Kernel(NamedTuple):
    """k = variance · exp(-|z - z'|² / length) · (1 - forgetting)^(|t - t'| / 2), plus noise."""

    variance: float
    length: float
    forgetting: float
    noise: float

    def __call__(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self.at(*_gaps(rows, others))

    def at(self, lag: np.ndarray, distance: np.ndarray) -> np.ndarray:
        return self.variance * np.exp(lag / 2 * np.log1p(-self.forgetting) - distance / self.length)


START = Kernel(variance=1.0, length=1.0, forgetting=0.1, noise=0.1)
LOWEST = Kernel(variance=1e-2, length=1e-2, forgetting=1e-4, noise=1e-4)
HIGHEST = Kernel(variance=1e2, length=1e2, forgetting=0.5, noise=1e1)


def fit(inputs: np.ndarray, targets: np.ndarray) -> Kernel:
    """The kernel of the highest marginal likelihood."""
    lag, distance = _gaps(inputs, inputs)
    identity = np.eye(len(inputs))

    def loss_and_gradient(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = Kernel(*np.exp(logarithms))
        signal = kernel.at(lag, distance)
        factor = linalg.cho_factor(signal + kernel.noise * identity)
        inverse = linalg.cho_solve(factor, identity)
        weights = inverse @ targets
        loss = targets @ weights / 2 + np.log(np.diag(factor[0])).sum()
        # ∂loss = tr((K⁻¹ - ααᵀ) ∂K) / 2, with α = K⁻¹y.
        sensitivity = (inverse - np.outer(weights, weights)) / 2
        weighted = sensitivity * signal
        gradient = [
            weighted.sum(),
            np.vdot(weighted, distance) / kernel.length,
            np.vdot(weighted, lag) / 2 * kernel.forgetting / (kernel.forgetting - 1),
            np.trace(sensitivity) * kernel.noise,
        ]
        return loss, np.array(gradient)

    bounds = optimize.Bounds(np.log(LOWEST), np.log(HIGHEST))
    found = optimize.minimize(
        loss_and_gradient, np.log(START), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6
    )
    return Kernel(*np.exp(found.x))


def posterior(
    kernel: Kernel, inputs: np.ndarray, targets: np.ndarray, pending: np.ndarray
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """The mean and the deviation at any rows.

    `pending` rows have no target yet, so they lower the deviation and leave the mean alone. They
    count as free of noise: RL's gains are so noisy that one more would hardly lower it.
    """
    known, seen = np.concatenate([inputs, pending]), len(inputs)
    noise = np.repeat([kernel.noise, _JITTER * kernel.variance], [seen, len(pending)])
    factor = linalg.cholesky(kernel(known, known) + np.diag(noise), lower=True)
    weights = linalg.cho_solve((factor[:seen, :seen], True), targets)

    def predict(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        covariance = kernel(known, rows)
        explained = np.square(linalg.solve_triangular(factor, covariance, lower=True)).sum(axis=0)
        return weights @ covariance[:seen], np.sqrt(np.maximum(kernel.variance - explained, 0))

    return predict


def _gaps(rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """|t - t'| and |z - z'|² of every pair."""
    return np.abs(rows[:, :1] - others[:, 0]), cdist(rows[:, 1:], others[:, 1:], "sqeuclidean")
