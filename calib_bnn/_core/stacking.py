"""Weighing models by how well they predicted rows that they had not seen."""

import numpy as np

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.scores import LEAST_SCORED

_EM_STEPS = 300


def stacking_weights(of_label: Floats, weights: Floats, prior_counts: Floats | float) -> Floats:
    """The mixture of the models with the least log loss, by expectation-maximisation.

    ``of_label`` has a row for each model: the probability that it gave to each held-out label.
    Each model also counts as having explained ``prior_counts`` further rows.
    """
    of_label = np.maximum(of_label, LEAST_SCORED)
    shares = np.full(len(of_label), 1 / len(of_label))
    for _ in range(_EM_STEPS):
        counts = shares * (of_label @ (weights / (shares @ of_label))) + prior_counts
        shares = counts / counts.sum()
    return shares
