import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binom, binomtest

from benchmarks.risk import Population, measure, related
from calib_bnn.decisions import risk_threshold

NOTHING = (np.inf, 0, 0, 0)


def ranked(n, wrong=(), **options):
    """Of n rows in falling order of confidence, with errors at these places."""
    y = ~np.isin(np.arange(n), wrong)
    return risk_threshold(y, np.linspace(0.99, 0.6, n), 0.02, labels=[False, True], **options)


def draw(n=1000, seed=0):
    rng = np.random.default_rng(seed)
    proba = expit(rng.normal(0, 8, n))
    return (rng.random(n) < proba).astype(int), proba


@pytest.mark.parametrize(("confidence", "needed"), [(0.95, 149), (0.99, 228)])
def test_flawless_rows_suffice_once_luck_is_ruled_out(confidence, needed):
    assert 0.98**needed < 1 - confidence < 0.98 ** (needed - 1)
    assert ranked(1) == ranked(needed - 1, confidence=confidence) == NOTHING
    bound = 1 - (1 - confidence) ** (1 / needed)
    assert ranked(needed, confidence=confidence) == pytest.approx((0.6, 1, 0, bound))


def test_after_a_clean_top_it_stops_where_the_binomial_test_at_the_full_level_does():
    n_errors = max(e for e in range(50) if binom.cdf(e, 800 + e, 0.02) <= 0.05)
    found, n = ranked(1000, range(800, 1000)), 800 + n_errors
    bound = binomtest(n_errors, n, alternative="less").proportion_ci(0.95).high
    assert found == pytest.approx(
        (np.linspace(0.99, 0.6, 1000)[n - 1], n / 1000, n_errors / n, bound)
    )


def test_early_errors_cost_a_part_of_the_level_and_not_the_scan():
    clean, spoilt = ranked(1000, range(800, 1000)), ranked(1000, [0, 1, *range(800, 1000)])
    assert 0.8 <= spoilt.coverage < clean.coverage - 2 / 1000
    assert ranked(1000, range(250, 1000)).coverage == pytest.approx(0.25, abs=0.002)


def test_the_limit_holds_where_every_threshold_is_just_unsafe():
    flat = Population.of(np.linspace(0.51, 1, 10_000), np.full(10_000, 0.101))
    # Taking the last threshold that passes at the full level breaks it in a quarter of trials.
    assert 0 < measure(flat, 1000, 0.1, 400)[0] <= 5


def test_it_accepts_as_much_as_a_plain_scan_from_the_earliest_start():
    top = expit(np.abs(np.random.default_rng(0).normal(0, 6, 50_000)))
    _, ours, earliest, *_ = measure(Population.of(top, 1.003 - top), 1000, 0.02, 150)
    assert ours > earliest > 20


@pytest.mark.parametrize(
    "design", ["copied rows", "groups that fail together", "errors undersampled 1 in 10"]
)
def test_the_limit_holds_for_related_and_sampled_rows(design):
    ours, ignored = related(design, 400, 0.05, 100)
    assert ours <= 5 < 15 < ignored


def test_related_rows_count_once():
    y, proba = draw()
    once = risk_threshold(y, proba, 0.02)
    assert once.coverage > 0.5
    copies, groups = (np.repeat(y, 5), np.repeat(proba, 5)), np.arange(5000) // 5
    for found in (
        risk_threshold(*copies, 0.02),
        risk_threshold(*copies, 0.02, groups=groups, weight_type="counts"),
        risk_threshold(y, proba, 0.02, sample_weight=np.full(1000, 25)),
        risk_threshold(y, proba, 0.02, sample_weight=np.full(1000, 1e-3)),
    ):
        assert found == pytest.approx(once)


def test_one_large_group_at_the_top_is_one_observation():
    groups = np.arange(200_000).clip(min=299)
    assert ranked(200_000, np.arange(300, 200_000)).coverage > 0
    assert ranked(200_000, np.arange(300, 200_000), groups=groups) == NOTHING


def test_a_table_of_counts_is_its_rows():
    y, proba, counts = [1, 0, 1, 0, 0], [0.9, 0.9, 0.7, 0.7, 1.0], [597, 3, 300, 100, 0]
    found = risk_threshold(y, proba, 0.02, sample_weight=counts)
    assert found == risk_threshold(np.repeat(y, counts), np.repeat(proba, counts), 0.02)
    assert found[:3] == (0.9, 0.6, 0.005)


def test_sampling_weights_set_the_share_and_the_error():
    y, proba = draw(4000)
    weights = np.random.default_rng(1).uniform(0.5, 2, 4000)
    found = risk_threshold(y, proba, 0.02, sample_weight=weights)
    accepted = np.maximum(proba, 1 - proba) >= found.threshold
    assert found.coverage == pytest.approx(np.average(accepted, weights=weights))
    error = np.average((proba > 0.5) != y, weights=weights * accepted)
    assert found.error == pytest.approx(error)


def test_the_form_of_the_input_does_not_matter():
    y, proba = draw()
    found, both = risk_threshold(y, proba, 0.02), np.column_stack([1 - proba, proba])
    names = np.array(["no", "yes"])[y]
    assert risk_threshold(names, both, max_error=0.02) == found
    assert risk_threshold(names, both[:, ::-1], 0.02, labels=["yes", "no"]) == found


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 2}, "such as 0.02 for 2%"),
        ({"max_error": 0}, "above 0"),
        ({"max_error": None}, "max_error must be"),
        ({"max_error": np.nan}, "max_error must be"),
        ({"max_error": 0.02, "confidence": 0.05}, "such as 0.95"),
        ({"max_error": 0.02, "confidence": 95}, "such as 0.95"),
    ],
)
def test_a_bad_limit_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        risk_threshold(*draw(), **options)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 600), st.integers(1, 4), st.floats(0.01, 0.6))
def test_the_figures_are_of_the_rows_that_the_threshold_accepts(seed, n, decimals, limit):
    rng = np.random.default_rng(seed)
    proba = rng.dirichlet([0.2] * 3, n).round(decimals) + 1e-9
    proba /= proba.sum(axis=1, keepdims=True)
    y, order = (proba.cumsum(axis=1)[:, :2] < rng.random((n, 1))).sum(axis=1), rng.permutation(n)
    options = {"max_error": limit, "labels": [0, 1, 2], "weight_type": "counts"}
    found = risk_threshold(y, proba, **options)
    assert found == risk_threshold(y[order], proba[order], **options)
    is_wrong = (proba.argmax(axis=1) != y)[proba.max(axis=1) >= found.threshold]
    assert found.coverage == len(is_wrong) / n
    if len(is_wrong):
        assert found.error == is_wrong.mean() < found.error_bound <= limit
        assert binom.cdf(is_wrong.sum(), len(is_wrong), limit) <= 0.05


def test_an_answer_that_is_surely_wrong_is_not_accepted_as_correct():
    y, proba, counts = [0, 1, 1, 0], [0.001, 0.95, 0.6, 0.6], [500, 300, 120, 80]
    assert risk_threshold(y, proba, 0.02, sample_weight=counts).coverage == 0.8
    assert risk_threshold(y, proba, 0.02, sample_weight=counts, pos_label=1)[:2] == (0.95, 0.3)
