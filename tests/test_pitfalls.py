"""Inputs that break other calibration libraries, on every calibrator."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from tests.common import assert_is_distribution, for_each_calibrator, make, overconfident

LOGITS, LABELS, _ = overconfident()
NEW_LOGITS, NEW_LABELS, _ = overconfident(2000, seed=1)

NO_FITTED_MAP = ["IdentityCalibrator"]
# These see only a probability, so the scale of a margin is part of their input.
NO_SCALE = [*NO_FITTED_MAP, "HistogramBinning", "BBQCalibrator", "BetaCalibrator"]
NO_BIAS = [*NO_FITTED_MAP, "TemperatureScaling"]


def calibrate(kind, scores=LOGITS, labels=LABELS, new=NEW_LOGITS, **fit_params):
    return make(kind).fit(scores, labels, **fit_params).predict_proba(new)


@for_each_calibrator()
@pytest.mark.parametrize("names", [[1, 2, 3], ["ant", "bee", "cat"], [-1, 1], [False, True]])
def test_labels_of_any_type(kind, names):
    logits, codes, _ = overconfident(n_classes=len(names))
    calibrator = make(kind).fit(logits, np.array(names)[codes])
    proba = calibrator.predict_proba(logits)
    np.testing.assert_array_equal(proba, calibrate(kind, logits, codes, logits))
    np.testing.assert_array_equal(calibrator.predict(logits), np.array(names)[proba.argmax(axis=1)])


@for_each_calibrator()
def test_series_whose_index_starts_at_100(kind):
    labels = pd.Series(LABELS, index=np.arange(len(LABELS)) + 100)
    np.testing.assert_array_equal(calibrate(kind, labels=labels), calibrate(kind))


@for_each_calibrator()
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_low_precision_scores_with_float64_weights(kind, dtype):
    rounded, weights = LOGITS.astype(dtype), np.full(len(LABELS), 2.0)
    proba = calibrate(kind, rounded, new=rounded, sample_weight=weights)
    exact = rounded.astype(np.float64)
    assert_is_distribution(proba, LOGITS.shape)
    expected = calibrate(kind, exact, new=exact, sample_weight=weights)
    np.testing.assert_allclose(proba, expected, atol=1e-4)


@for_each_calibrator()
@pytest.mark.parametrize("zero", [0.0, 1e-320])
def test_probabilities_of_zero_and_one(kind, zero):
    given, new = (np.maximum(softmax(z, axis=1).round(2), zero) for z in (LOGITS, NEW_LOGITS))
    proba = calibrate(kind, given, new=new)
    assert_is_distribution(proba, new.shape)
    before = log_loss(NEW_LABELS, new / new.sum(axis=1, keepdims=True))
    assert log_loss(NEW_LABELS, proba) <= before + 1e-6


@for_each_calibrator(but=NO_FITTED_MAP)
@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min, -1e9])
def test_masked_logits(kind, mask):
    given, new = (np.where(z < z.max(1)[:, None] - 14, mask, z) for z in (LOGITS, NEW_LOGITS))
    proba = calibrate(kind, given, new=new)
    assert_is_distribution(proba, new.shape)
    assert log_loss(NEW_LABELS, proba) < log_loss(NEW_LABELS, softmax(new, axis=1))


@for_each_calibrator(but=NO_FITTED_MAP)
def test_one_masked_label_does_not_spoil_the_fit(kind):
    given = LOGITS.copy()
    given[0, LABELS[0]] = -1e9
    clean, spoiled = (log_loss(NEW_LABELS, calibrate(kind, z)) for z in (LOGITS, given))
    assert spoiled < 1.1 * clean


@for_each_calibrator()
def test_rows_that_nearly_sum_to_one(kind):
    proba = softmax(LOGITS, axis=1)
    for given in (proba * 1.00002, proba.round(2), (100 * proba).round()):
        assert make(kind).fit(given, LABELS).input_type_ == "probabilities"


@for_each_calibrator()
def test_one_row_of_logits_that_looks_like_probabilities(kind):
    calibrator = make(kind).fit(*overconfident(n_classes=2)[:2])
    in_company = calibrator.predict_proba([[0.2, 0.8], [-5, 3]])
    np.testing.assert_allclose(calibrator.predict_proba([[0.2, 0.8]]), in_company[:1], atol=1e-6)


@for_each_calibrator(but=NO_SCALE)
@pytest.mark.parametrize("scale", [1e4, 1e-4])
def test_margins_of_extreme_size(kind, scale):
    logits, labels, _ = overconfident(n_classes=2)
    margins = logits[:, 1] - logits[:, 0]
    scaled = calibrate(kind, margins * scale, labels, margins * scale)
    # A random fit sees its rows in another order, so it agrees only within its seed noise.
    tolerance = 0.02 if "random_state" in kind().get_params() else 1e-5
    assert np.abs(scaled - calibrate(kind, margins, labels, margins)).mean() < tolerance


@for_each_calibrator(but=NO_FITTED_MAP)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_separated_rows(kind, n_classes):
    labels = np.arange(60) % n_classes
    logits = 50 * np.eye(n_classes)[labels] + overconfident(60, n_classes)[0]
    proba = calibrate(kind, logits, labels, np.vstack([logits, 100 * logits]))
    assert np.all((proba > 0) & (proba < 1))
    np.testing.assert_array_equal(proba[:60].argmax(axis=1), labels)


@for_each_calibrator()
@pytest.mark.parametrize("row", [[2.0, 2.0], [3.0, -1.0, 0.0]])
def test_constant_scores(kind, row):
    labels = np.repeat([0, 1], [60, 240]) if len(row) == 2 else np.repeat([0, 1, 2], [60, 210, 30])
    proba = calibrate(kind, np.tile(row, (300, 1)), labels, [row])
    assert_is_distribution(proba, (1, len(row)))
    if kind.__name__ not in [*NO_BIAS, "AutoCalibrator"]:
        np.testing.assert_allclose(proba[0], np.bincount(labels) / 300, atol=0.06)


@for_each_calibrator()
def test_class_absent_from_y(kind):
    logits, labels, _ = overconfident(n_classes=10)
    kept = labels != 7
    calibrator = make(kind).fit(logits[kept], labels[kept])
    np.testing.assert_array_equal(calibrator.classes_, np.arange(10))
    assert_is_distribution(calibrator.predict_proba(logits), logits.shape)
    assert calibrator.score(logits[kept], labels[kept]) > 0.4  # Shifted columns would give 0.1.


@for_each_calibrator()
@pytest.mark.parametrize("labels", [[0, 0, 1, 1, 2, 2], [1]])
def test_very_few_rows(kind, labels):
    proba = calibrate(kind, LOGITS[: len(labels)], labels)
    assert_is_distribution(proba, NEW_LOGITS.shape)
    assert proba.min() > 0


@for_each_calibrator()
def test_weights_that_sum_to_one(kind):
    proba = calibrate(kind, sample_weight=np.full(len(LABELS), 1 / len(LABELS)))
    np.testing.assert_allclose(proba, calibrate(kind), atol=1e-9)
