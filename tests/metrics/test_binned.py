from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve

from calib_bnn.metrics import expected_calibration_error as ece
from tests.metrics.common import draw

# With two bins: four rows at 0.25 are right half the time, and six at 0.9 are right five times.
Y = [1, 1, 0, 0, 1, 1, 1, 1, 1, 0]
P = [0.25] * 4 + [0.9] * 6

rows = st.lists(st.tuples(st.integers(0, 1), st.floats(0, 1)), min_size=1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"kind": "positive"}, 0.4 / 4 + 0.6 / 15),
        ({"kind": "positive", "norm": "l2"}, np.sqrt(0.4 / 16 + 0.6 / 225)),
        ({"kind": "positive", "norm": "max"}, 0.25),
        ({"kind": "classwise"}, 0.4 / 4 + 0.6 / 15),
        ({}, 0.84 - 0.7),  # Both confidences are above a half, so they share a bin.
        ({"norm": "max", "strategy": "quantile"}, 0.25),
    ],
)
def test_worked_case(options, expected):
    assert ece(Y, P, n_bins=2, **options) == pytest.approx(expected)


def test_top_label_is_the_default_for_either_shape():
    y, proba = [1, 0], np.array([0.2, 0.8])
    both = np.column_stack([1 - proba, proba])
    assert ece(y, proba) == ece(y, proba[:, None]) == ece(y, both) == pytest.approx(0.8)
    assert ece([1, 1], proba) == pytest.approx(0.3)
    assert ece([1, 1], proba, kind="positive") == pytest.approx(0.5)


@pytest.mark.parametrize("n_classes", [2, 3, 16, 17])
@given(
    n_rows=st.sampled_from([40, 600]),
    dtype=st.sampled_from(["f4", "f8", ">f8"]),
    order=st.sampled_from("CF"),
    label_type=st.sampled_from(["i1", "u8", "i8", "f8"]),
)
def test_the_first_of_tied_classes_is_the_top_label(n_classes, n_rows, dtype, order, label_type):
    rng = np.random.default_rng(0)
    proba = rng.multinomial(4, np.ones(n_classes) / n_classes, n_rows) / 4
    y = rng.integers(n_classes, size=n_rows)
    gaps = Counter()  # Each confidence has a bin to itself.
    for label, row in zip(y, proba.tolist(), strict=True):
        gaps[max(row)] += (row.index(max(row)) == label) - max(row)
    found = ece(y.astype(label_type), proba.astype(dtype, order=order))
    assert found == pytest.approx(sum(map(abs, gaps.values())) / n_rows)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_classwise_matches_scikit_learns_curves(strategy):
    y, proba = draw(300)
    curves = [calibration_curve(y == k, proba[:, k], strategy=strategy) for k in range(3)]
    gaps = np.array([np.abs(observed - predicted) for observed, predicted in curves])
    counts = [np.histogram(column, 5, (0, 1))[0] for column in proba.T]
    expected = np.average(gaps, weights=counts if strategy == "uniform" else None)
    assert ece(y, proba, n_bins=5, kind="classwise", strategy=strategy) == pytest.approx(expected)


def test_debiasing_subtracts_the_variance_and_ignores_lone_rows():
    y, proba = [1] * 5 + [0] * 5 + [1], [0.9] * 10 + [0.1]
    options = {"kind": "positive", "norm": "l2", "debias": True}
    expected = np.sqrt(10 / 11 * (0.4**2 - 0.25 / 9))
    assert ece(y, proba, **options) == pytest.approx(expected)
    assert ece(y, proba, sample_weight=np.full(11, 1 / 11), **options) == pytest.approx(expected)
    assert ece([1, 0], [0.6, 0.6], **options) == ece([1], [0.6], **options) == 0


def test_a_probability_of_one_shares_the_last_bin():
    assert ece([1, 0], [0.95, 1.0], n_bins=10) == pytest.approx(0.475)


def test_zero_and_edges_belong_to_one_bin_each():
    options = {"n_bins": 10, "kind": "positive"}
    assert ece([1, 0], [0.0, 0.1], **options) == pytest.approx(0.45)
    assert ece([1, 0], [0.65, 0.7], **options) == pytest.approx(0.175)
    assert ece([1, 0], [0.7, 0.75], **options) == pytest.approx(0.525)


def test_tied_scores_share_an_equal_mass_bin():
    y, proba = np.repeat([1, 0, 1], [70, 20, 10]), np.repeat([0.9, 0.6], [90, 10])
    for order in (slice(None), np.random.default_rng(0).permutation(100)):
        assert ece(y[order], proba[order], strategy="quantile") == pytest.approx(0.11 + 0.04)


def test_float32_rows_are_summed_in_float64():
    y, proba = np.ones(300_000, np.int8), np.full(300_000, 0.9, np.float32)
    assert ece(y, proba) == pytest.approx(1 - float(proba[0]), rel=1e-9)


@given(rows, st.integers(1, 20), st.sampled_from(["uniform", "quantile"]))
def test_norms_are_ordered_and_no_row_is_dropped(rows, n_bins, strategy):
    y, proba = np.transpose(rows)
    options = {"n_bins": n_bins, "strategy": strategy, "kind": "positive"}
    errors = [ece(y, proba, norm=norm, **options) for norm in ("l1", "l2", "max")]
    assert np.diff([abs(np.mean(y - proba)), *errors, 1]).min() >= -1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_bins": 0}, "n_bins must be"),
        ({"strategy": "mass"}, "strategy must be"),
        ({"kind": "marginal"}, "kind must be"),
        ({"norm": 1}, "norm must be"),
        ({"debias": True}, "Set norm='l2'"),
        ({"kind": "positive"}, "needs two classes"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ece(*draw(), **options)


@pytest.mark.parametrize("row", [[0.9], [0.1, 0.9]])
def test_tied_scores_of_one_class_show_no_order(row):
    assert ece(np.ones(1000, int), np.tile(row, (1000, 1))) == pytest.approx(0.1)


@pytest.mark.parametrize("n_rows", [1000, 140_000])
def test_rows_of_no_weight_have_no_say_in_the_order(n_rows):
    y = (np.arange(n_rows) % 10 > 0).astype(int)
    assert ece(y, np.full(n_rows, 0.9), sample_weight=y) == pytest.approx(0.1)


@pytest.mark.parametrize("present", [[2], [1, 2]])
def test_a_class_without_rows_does_not_give_its_column_away(present):
    assert ece(np.resize(present, 1000), np.tile([0.8, 0.1, 0.1], (1000, 1))) == pytest.approx(0.8)


@pytest.mark.parametrize("rare", [0, 1])
def test_swapped_columns_are_refused_where_most_rows_tie(rare):
    is_event = np.arange(2000) % 25 == 0
    y, p = np.where(is_event, rare, 1 - rare), np.where(np.arange(2000) % 5 == 0, 0.2, 0.0)
    proba = np.column_stack([1 - p, p] if rare else [p, 1 - p])
    assert ece(y, proba) == pytest.approx(0, abs=1e-12)
    with pytest.raises(ValueError, match="fit the order"):
        ece(y, proba[:, ::-1])
