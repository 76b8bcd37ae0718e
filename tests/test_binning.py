from bisect import bisect_left

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from calib_bnn._inputs.binning import assign_bins, equal_mass_edges, equal_width_edges

scores_and_counts = st.lists(
    st.tuples(st.floats(-1e6, 1e6) | st.sampled_from([0.0, 1.0]), st.integers(0, 4)), min_size=1
).filter(lambda rows: any(count for _, count in rows))


def test_bins_are_closed_on_the_right_and_the_ends_are_open():
    scores = np.array([-1, 0, 0.1, 0.3, 0.31, 0.7, 1, 2])
    assert_array_equal(assign_bins(scores, equal_width_edges(10)), [0, 0, 0, 2, 3, 6, 9, 9])


@given(st.sampled_from([1, 2, 15, 33, 34, 300]), st.lists(st.floats(allow_nan=False)))
def test_bins_match_bisection_for_few_and_many_edges(n_bins, others):
    edges = equal_width_edges(n_bins)
    scores = np.concatenate([edges, np.nextafter(edges, 2), others])
    expected = [bisect_left(edges[1:-1], score) for score in scores]
    assert_array_equal(assign_bins(scores, edges), expected)


def test_equal_masses_cut_midway():
    assert_array_equal(equal_mass_edges(np.arange(6.0), np.ones(6), 3), [0, 1.5, 3.5, 5])


def test_a_heavy_tie_does_not_swallow_its_neighbours():
    edges = equal_mass_edges(np.array([0.2, 0.4, 1.0]), np.array([1.0, 1.0, 8.0]), 4)
    assert_array_equal(edges, [0.2, 0.7, 1.0])


def test_neighbouring_floats_can_be_separated():
    scores = np.array([np.nextafter(1, 0), 1.0])
    assert_array_equal(assign_bins(scores, equal_mass_edges(scores, np.ones(2), 2)), [0, 1])


@given(scores_and_counts, st.integers(1, 12))
def test_equal_mass_bins_are_never_empty_and_weights_are_repeats(rows, n_bins):
    scores, counts = map(np.array, zip(*rows, strict=True))
    edges = equal_mass_edges(scores, counts.astype(float), n_bins)
    repeated = np.repeat(scores, counts)[::-1]
    assert_array_equal(edges, equal_mass_edges(repeated, np.ones(len(repeated)), n_bins))
    assert len(edges) <= n_bins + 1
    assert np.bincount(assign_bins(repeated, edges), minlength=len(edges) - 1).all()
