import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import binom, binomtest

from calib_bnn.metrics import expected_calibration_error, noise_floor, segment_table
from tests.metrics.common import draw, draw_risks, sample_by_label

BINS = {"n_bins": 10, "strategy": "quantile", "kind": "positive"}


def sizes(by, **options):
    table = segment_table(np.arange(len(by)) % 2, [0.5] * len(by), by, **options)
    return [(row.segment, row.rows) for row in table]


def flagged(*arguments, **options):
    return [row.segment for row in segment_table(*arguments, **options) if row.flagged]


@pytest.mark.parametrize(
    "by",
    [
        ["b", "a", None, "b"],
        ["b", "a", np.nan, "b"],
        np.array(["b", "a", "", "b"]),
        pd.Series(["b", "a", None, "b"], dtype="string", index=[9, 8, 7, 6]),
        pd.Categorical(["b", "a", None, "b"], categories=["a", "b", "unused"]),
        pd.DataFrame({"group": ["b", "a", None, "b"]}),
        pl.Series(["b", "a", None, "b"]),
    ],
)
def test_categories(by):
    assert sizes(by) == [("a", 1), ("b", 2), ("(missing)", 1)]


DAYS = ["2025-01-31", "2024-01-05", None, "2025-01-01"]


@pytest.mark.parametrize(
    "by",
    [
        DAYS,
        [day and datetime.date.fromisoformat(day) for day in DAYS],
        np.array(DAYS, dtype="datetime64[D]"),
        pd.Series(pd.to_datetime(DAYS)),
        pd.Series(pd.to_datetime(DAYS).tz_localize("Asia/Tokyo")),
        pl.Series(DAYS).str.to_date(),
        pl.Series(DAYS).str.to_datetime(time_zone="Asia/Tokyo"),
    ],
)
def test_dates_go_by_their_own_month(by):
    assert sizes(by) == [("2024-01", 1), ("2025-01", 2), ("(missing)", 1)]


def test_numbers():
    assert sizes([10, 2, None, 10]) == [("2", 1), ("10", 2), ("(missing)", 1)]
    assert sizes([True, False]) == [("False", 1), ("True", 1)]
    assert sizes([1.00001, 1.00002]) == [("1.00001", 1), ("1.00002", 1)]
    assert sizes([np.nan, np.nan]) == [("(missing)", 2)]
    assert len(sizes(np.arange(40) % 20)) == 20
    assert len(sizes(pd.Series(np.arange(60), dtype="category"))) == 60
    halves = [("0 to 19", 20), ("20 to inf", 20)]
    assert sizes([*range(39), np.inf], n_quantiles=2) == halves
    assert sizes([0] * 40 + list(range(1, 41)), n_quantiles=2) == [("0", 40), ("1 to 40", 40)]


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("region", "column itself"),
        (np.zeros((300, 2)), "one value a row"),
        ([1, 2], "by has 2 rows"),
        ([f"id{row}" for row in range(300)], "300 categories for 300 rows"),
    ],
)
def test_bad_columns(by, message):
    with pytest.raises(ValueError, match=message):
        segment_table([0, 1] * 150, [0.5] * 300, by)


@pytest.mark.parametrize(("events", "risk"), [(0, 0.02), (3, 0.001), (12, 0.02), (130, 0.5)])
def test_one_forecast_gives_the_binomial_figures(events, risk):
    (row,) = segment_table([1, 0], [risk] * 2, ["all"] * 2, sample_weight=[events, 300 - events])
    assert (row.rows, row.observed, row.expected) == pytest.approx((300, events / 300, risk))
    wilson = binomtest(events, 300).proportion_ci(method="wilson")
    assert_allclose([row.low, row.high], wilson, atol=1e-12)
    counts, law = np.arange(301), binom(300, risk)
    assert row.noise_floor == pytest.approx(law.pmf(counts) @ np.abs(counts / 300 - risk))
    assert 0.65 < row.pvalue / (2 * min(law.cdf(events), law.sf(events - 1))) < 2


def test_the_error_and_its_floor_are_those_of_the_segments_rows():
    y, risk, _ = draw_risks(1000, -4)
    row = segment_table(y, risk, np.arange(1000) % 2)[0]
    assert row.error == pytest.approx(expected_calibration_error(y[::2], risk[::2], **BINS))

    def metric(y_true, y_proba):
        return np.abs((y_true - y_proba)[y_proba.argsort()].reshape(10, -1).mean(1)).mean()

    floor = noise_floor(risk[::2], metric=metric, random_state=0)
    assert row.noise_floor == pytest.approx(floor.mean, rel=0.05)


@pytest.mark.parametrize("fault", [{"shift": 0.6}, {"shift": -0.6}, {"slope": 0.6, "shift": 0.35}])
def test_only_the_faulty_segment_is_flagged(fault):
    parts = [draw_risks(5000, -3, seed=seed, **(fault if seed == 4 else {})) for seed in range(6)]
    y, risk, _ = np.hstack(parts)
    assert flagged(y, risk, np.arange(6).repeat(5000)) == ["4"]


@pytest.mark.parametrize("is_sampled", [False, True])
def test_calibrated_segments_are_seldom_flagged(is_sampled):
    n_flagged = 0
    for seed in range(50):
        y, risk, _ = draw_risks(2000, -4, seed=seed)
        y, risk, weights = sample_by_label(y, risk) if is_sampled else (y, risk, None)
        by = np.random.default_rng(seed).integers(10, size=len(y))
        n_flagged += any(flagged(y, risk, by, sample_weight=weights, weight_type="sampling"))
    assert n_flagged <= 6  # At a rate of 5%, more have a chance of 1%.


def test_more_classes_judge_the_top_label():
    (y, right), (_, bold) = draw(2000, 4, sharpen=1), draw(2000, 4, sharpen=2)
    by = np.repeat(["bold", "right"], 1000)
    proba = np.vstack([bold[:1000], right[1000:]])
    first, second = segment_table(y, proba, by)
    assert (first.flagged, second.flagged) == (True, False)
    assert first.observed == np.mean(bold[:1000].argmax(axis=1) == y[:1000])
    assert first.expected == pytest.approx(bold[:1000].max(axis=1).mean())


@settings(max_examples=10)
@given(st.lists(st.integers(0, 3), min_size=30, max_size=30), st.randoms())
def test_counts_are_repeated_rows_in_any_order(counts, random):
    y, risk, by = draw_risks(60, -1)
    counts = np.r_[counts, [1] * 30]
    rows = np.repeat(np.arange(60), counts)
    random.shuffle(rows)
    weighted = pd.DataFrame(segment_table(y, risk, by, sample_weight=counts))
    pd.testing.assert_frame_equal(
        weighted, pd.DataFrame(segment_table(y[rows], risk[rows], by[rows]))
    )
    counted = segment_table(y, risk, by, sample_weight=counts, weight_type="counts")
    assert sum(segment.rows for segment in counted) == len(rows)


def test_a_pandas_category_keeps_its_order():
    grades = pd.Categorical(["A", "AAA", "AA", "A"], ["AAA", "AA", "A"])
    table = segment_table([1, 0, 0, 1], [0.5] * 4, grades)
    assert [(row.segment, row.observed) for row in table] == [("AAA", 0), ("AA", 0), ("A", 1)]
