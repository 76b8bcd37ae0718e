"""Weighing models by how well they predicted rows that they had not seen."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.scores import LEAST_SCORED


def stacking_weights(of_label: Floats, weights: Floats, prior_counts: Floats | float) -> Floats:
    """The mixture of the models with the least log loss.

    ``of_label`` has a row for each model: the probability that it gave to each held-out label.
    Each model also counts as having explained ``prior_counts`` further rows.
    """
    of_label = np.maximum(of_label, LEAST_SCORED)
    prior_counts = np.broadcast_to(prior_counts, len(of_label))
    total = weights.sum() + prior_counts.sum()

    def objective(logits: Floats) -> tuple[float, Floats]:
        mixed = (shares := softmax(logits)) @ of_label
        explained = shares * (of_label @ (weights / mixed)) + prior_counts
        loss = -weights @ np.log(mixed) - prior_counts @ log_softmax(logits)
        return loss / total, shares - explained / total

    # Expectation-maximisation would need thousands of steps to take a worse model's weight to 0.
    start = np.zeros(len(of_label))
    return softmax(minimize(objective, start, jac=True, method="BFGS", options={"gtol": 1e-9}).x)
