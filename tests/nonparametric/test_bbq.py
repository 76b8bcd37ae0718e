from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad

from calib_bnn import BBQCalibrator
from calib_bnn._inputs.binning import assign_bins, equal_mass_binnings, equal_mass_edges
from calib_bnn.nonparametric._bbq import bin_counts
from tests.nonparametric.problems import noisy_problem, positive, small_problems, tally_of


def moment(a, b, positives, negatives):
    """The prior mean of ``v**positives * (1 - v)**negatives``, by quadrature."""
    options = {"weight": "alg", "wvar": (a - 1, b - 1), "epsabs": 0}
    total = quad(lambda v: v**positives * (1 - v) ** negatives, 0, 1, **options)[0]
    return total / quad(lambda v: 1, 0, 1, **options)[0]


@pytest.mark.parametrize("strength", [2.0, 9.0])
def test_weights_and_predictions_match_direct_integration(strength):
    proba, y, _ = noisy_problem(40, 3)
    grid = np.linspace(0.0013, 0.9991, 50)
    evidences, curves = [], []
    for n_bins in range(1, 9):
        edges = np.r_[0, equal_mass_edges(proba, np.ones(40), n_bins)[1:-1], 1]
        evidence, means = 1.0, []
        for low, high in pairwise(edges):
            inside = y[(proba >= low) & (proba <= high)]
            prior = strength / n_bins * np.array([low + high, 2 - low - high]) / 2
            ones, zeros = inside.sum(), (1 - inside).sum()
            evidence *= moment(*prior, ones, zeros)
            means.append(moment(*prior, ones + 1, zeros) / moment(*prior, ones, zeros))
        evidences.append(evidence)
        curves.append(np.take(means, assign_bins(grid, edges)))
    weights = evidences / np.sum(evidences)

    model = BBQCalibrator(prior_strength=strength, smoothing=False, random_state=0).fit(proba, y)
    assert_array_equal(model.maps_[0].bin_counts, range(1, 9))
    assert_allclose(model.maps_[0].weights, weights, rtol=1e-6)
    assert_allclose(positive(model, grid), weights @ curves, rtol=1e-6)
    assert_allclose(model.sample_proba(grid, 5000).mean(axis=0)[:, 1], weights @ curves, atol=0.015)


@pytest.mark.parametrize(("n", "least", "most"), [(0.5, 1, 1), (50, 1, 10), (30_000, 3, 311)])
def test_range_of_bin_counts(n, least, most):
    assert_array_equal(bin_counts(n), range(least, most + 1))


@given(small_problems)
def test_many_binnings_at_once_are_the_shared_binnings(problem):
    tally, counts = tally_of(*problem), np.arange(1, 20)
    owners, starts, _ = equal_mass_binnings(tally.weights, counts)
    for index, count in enumerate(counts):
        assert_array_equal(starts[owners == index], tally.equal_mass_starts(tally.weights, count))
