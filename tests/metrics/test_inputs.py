"""The input rules, for every metric and every procedure."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from calib_bnn import metrics
from tests.metrics.common import METRICS, draw

RESAMPLING = {"n_resamples": 9, "random_state": 0}
PROCEDURES = {
    "bootstrap": partial(metrics.bootstrap_interval, **RESAMPLING),
    "compare": lambda y, p, **options: metrics.compare_predictions(
        y, p, p, **options, **RESAMPLING
    ),
    "consistency": partial(metrics.consistency_test, **RESAMPLING),
    "skce_test": partial(metrics.skce_test, **RESAMPLING),
    "spiegelhalter": metrics.spiegelhalter_test,
}
every_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=list(METRICS))
MULTICLASS = {name: metric for name, metric in METRICS.items() if name != "positive_ece"}
multiclass = pytest.mark.parametrize("metric", MULTICLASS.values(), ids=list(MULTICLASS))


@every_metric
def test_labels_shapes_and_containers(metric):
    y, proba = draw(n_classes=2)
    expected = metric(y, proba)
    assert isinstance(expected, float)
    index = range(100, 300)
    for labels in (y + 1, 2 * y - 1, y == 1, np.array(["no", "yes"])[y], pd.Series(y, index)):
        assert metric(labels, proba) == expected
    for form in (proba[:, 1], proba[:, 1:], proba.tolist(), pd.DataFrame(proba, index)):
        assert metric(y, form) == pytest.approx(expected)
    assert metric(y, proba.astype(np.float32)) == pytest.approx(expected, abs=1e-5)


@multiclass
def test_columns_are_named_by_labels_or_headers(metric):
    y, proba = draw(sharpen=3)
    y[y == 1] = 0  # A class is absent.
    names = np.array(["c", "a", "b"])
    expected = pytest.approx(metric(y, proba))
    assert metric(names[y], proba, labels=names) == expected
    assert metric(names[y], pd.DataFrame(proba, columns=names)) == expected
    with pytest.raises(ValueError, match="labels="):
        metric(names[y], proba)


@every_metric
def test_weights_are_counts_and_order_is_irrelevant(metric):
    y, proba = draw(n_classes=2, sharpen=3)
    proba = proba[:, 1].round(2)
    counts = np.random.default_rng(1).integers(4, size=len(y))
    repeated = np.repeat(np.arange(len(y)), counts)[::-1]
    for array in (y, proba, counts):
        array.flags.writeable = False
    assert metric(y, proba, sample_weight=counts) == pytest.approx(
        metric(y[repeated], proba[repeated])
    )


@multiclass
def test_rounded_and_hard_probabilities_are_accepted(metric):
    y, proba = draw()
    sevenths = (1 + 4 * np.eye(3)[proba.argmax(axis=1)]) / 7  # Rounded, a row sums to 0.99.
    expected = metric(y, sevenths)
    assert metric(y, sevenths.round(2)) == pytest.approx(expected, abs=0.006)
    assert metric(y, sevenths.astype(np.float16)) == pytest.approx(expected, abs=3e-4)
    assert metric(y, np.eye(3, dtype=int)[y]) == pytest.approx(0, abs=1e-12)


GOOD = [[0.4, 0.6], [0.7, 0.3]]


@pytest.mark.parametrize("name", [*METRICS, *PROCEDURES])
def test_bad_input_gets_an_error_not_a_number(name):
    cases = [
        ([0, 1], [[0.4, 0.6], [2.0, -1.0]], {}, "row 1 .* apply softmax"),
        ([0, 1], [0.3, 1.7], {}, "apply softmax"),
        ([0, 1], [[0.4, 0.6], [0.2, 0.3]], {}, "row 1 sums to 0.5.* apply softmax"),
        ([0, 1], [[40, 60], [70, 30]], {}, "divide by 100"),
        ([0, 1], [0.5, np.nan], {}, "NaN, first in row 1"),
        ([0, 1], [0.5, np.inf], {}, "outside"),
        ([], [], {}, "no rows"),
        ([0, 1, 1], GOOD, {}, "3 rows"),
        ([0, np.nan], GOOD, {}, "NaN"),
        ([0.4, 0.7], [0, 1], {}, "order of the arguments"),
        ([[1, 0], [0, 1]], GOOD, {}, "one-hot"),
        (["a", "z"], GOOD, {"labels": ["a", "b"]}, "'z' in row 1"),
        ([0, 1, 2], [0.1, 0.2, 0.3], {}, "2 classes"),
        ([0, 1], GOOD, {"sample_weight": [1, -1]}, "not negative"),
        ([0, 1], GOOD, {"sample_weight": [0, 0]}, "zero"),
    ]
    for y, proba, options, message in cases:
        with pytest.raises(ValueError, match=message):
            (METRICS | PROCEDURES)[name](y, proba, **options)
