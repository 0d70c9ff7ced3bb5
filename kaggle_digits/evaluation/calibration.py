"""Probability calibration by temperature scaling, with optional class biases."""

from dataclasses import dataclass

import numpy as np

from kaggle_digits.arrays import Floats, Indices, compute_softmax

PROBABILITY_FLOOR = 1e-30
MIN_LOSS_GAIN = 0.5  # of total log loss; below it the probabilities are left unchanged


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    biases: tuple[float, ...] = ()  # added to each class's logit, if the metric weighs classes

    def __call__(self, probabilities: Floats) -> Floats:
        return compute_softmax(_to_logits(probabilities) / self.temperature + (self.biases or 0))


def fit_calibration(
    probabilities: Floats,
    labels: Indices,
    weights: Floats | None = None,
    prior_weights: Floats | None = None,
) -> Calibration:
    """Minimise log loss over the temperature and, given class `weights`, a bias for each class.

    A weak L2 penalty keeps the solution finite for a model without errors. It shrinks the biases
    towards the logarithms of `prior_weights`, which default to `weights`.
    """
    from scipy.optimize import minimize

    logits, rows = _to_logits(probabilities), np.arange(len(labels))
    row_weights = np.ones(len(labels)) if weights is None else weights[labels]
    prior_weights = weights if prior_weights is None else prior_weights
    prior = np.array([1.0, *([] if prior_weights is None else np.log(prior_weights))])

    def compute_objective(parameters: Floats) -> tuple[float, Floats]:
        residuals = compute_softmax(
            logits * parameters[0] + (0 if weights is None else parameters[1:])
        )
        total = row_weights @ compute_log_losses(residuals, labels, floor=1e-300)
        residuals[rows, labels] -= 1
        gradients = [
            row_weights @ np.einsum("ij,ij->i", residuals, logits),
            *row_weights @ residuals,
        ]
        return total + np.square(parameters - prior).sum() / 2, gradients[
            : len(parameters)
        ] + parameters - prior

    bounds = [(1e-3, None), *[(None, None)] * (len(prior) - 1)]
    solution = minimize(
        compute_objective, prior, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-6
    )
    if (
        row_weights @ compute_log_losses(compute_softmax(logits), labels, floor=1e-300)
        - solution.fun
        < MIN_LOSS_GAIN
    ):
        return Calibration()
    return Calibration(float(1 / solution.x[0]), tuple(solution.x[1:].tolist()))


def compute_log_losses(probabilities: Floats, labels: Indices, floor: float = 1e-15) -> Floats:
    """Each row's log loss."""
    return -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], floor))


def _to_logits(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, PROBABILITY_FLOOR), dtype=np.float64)
