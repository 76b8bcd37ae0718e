"""How much more a sum varies because its rows come in groups (Rao and Scott's design effects)."""

import numpy as np
from scipy.sparse import csr_array

from calib_bnn._inputs.arrays import Floats, Ints


def design_effects(terms: Floats, weights: Floats, squares: Floats, groups: Ints) -> Floats:
    """The variance of the groups' sums over that of independent rows, in each principal direction.

    ``terms`` has a column for each sum, to which a row adds its ``weights`` times its term.
    Independent rows would add ``squares`` times its square to the variance. It needs two groups.
    """
    codes = np.unique(groups, return_inverse=True)[1]
    terms = terms.reshape(len(weights), -1)
    centred = terms - np.average(terms, axis=0, weights=weights)
    sizes = np.sqrt(squares @ centred**2)
    varies = sizes > 1e-9 * np.sqrt(squares @ terms**2)
    if not varies.any():
        return np.ones(1)
    centred = centred[:, varies] / sizes[varies]
    variances, axes = np.linalg.eigh((centred.T * squares) @ centred)
    whitening = (axes / np.sqrt(np.abs(variances) + 1e-300))[:, variances > 1e-9]
    sums = csr_array((weights, (codes, np.arange(len(codes))))) @ centred @ whitening
    # The mean that was taken out had a part of each group's own sum in it.
    rest = (1 - np.bincount(codes, weights) / weights.sum()).clip(min=1e-12)
    return np.linalg.eigvalsh((sums.T / rest) @ sums).clip(min=0)


def mean_effect(terms: Floats, weights: Floats, groups: Ints | None) -> float:
    """What to divide counts by. One group cannot show how groups differ, and is left as it is."""
    if groups is None or groups.min() == groups.max():
        return 1.0
    return max(float(design_effects(terms, weights, weights, groups).mean()), 1.0)
