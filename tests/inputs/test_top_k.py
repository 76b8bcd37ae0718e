"""The k largest log-probabilities read as the k + 1 probabilities that they stand for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import calib_bnn as cb
from tests.common import assert_is_distribution, for_each_calibrator, make, overconfident
from tests.export.common import assert_exports_agree


def top(k=2):
    logits, labels, _ = overconfident(300, 8, temperature=1.3)
    ranks = (logits > logits[np.arange(300), labels, None]).sum(axis=1)
    return -np.sort(-log_softmax(logits, axis=1))[:, :k], ranks.clip(max=k)


@for_each_calibrator(but=["BNNCalibratorCV"])
def test_it_equals_a_fit_on_the_probabilities_with_their_rest(kind):
    X, y = top()
    full = np.column_stack([np.exp(X), 1 - np.exp(X).sum(axis=1)])
    proba = make(kind, input_type="top_k").fit(X, y).predict_proba(X)
    # Batches and folds are drawn by the rows' last bits.
    tolerance = 0.05 if kind in (cb.BNNCalibrator, cb.AutoCalibrator) else 1e-4
    assert_allclose(proba, make(kind).fit(full, y).predict_proba(full), atol=tolerance)


@pytest.mark.parametrize("k", [1, 3])
def test_a_rest_lost_to_rounding_and_a_short_row_export(k):
    X, y = top(k)
    X[0], X[1] = [0, -30, -31][:k], [-0.1, -np.inf, -np.inf][:k]
    fitted = cb.VectorScaling(input_type="top_k").fit(X, y)
    assert_is_distribution(fitted.predict_proba(X), (300, k + 1))
    assert_exports_agree(fitted, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:, ::-1], y), "falling order"),
        (lambda X, y: (np.exp(X), y), "above 0"),
        (lambda X, y: (X / 50, y), "more than 1"),
        (lambda X, y: (X, y + 1), "rank of the right answer"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        cb.TemperatureScaling(input_type="top_k").fit(*change(*top()))
