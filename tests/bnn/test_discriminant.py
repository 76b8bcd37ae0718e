"""A density for each class, as a feature of the last layer."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_t
from sklearn.metrics import log_loss

import calib_bnn as cb
from calib_bnn._core import CalibrationSet
from calib_bnn._records.record import holds
from calib_bnn.bnn._discriminant import Discriminant, learn_discriminant
from tests.export.common import assert_exports_agree


def clouds_of(logits, labels):
    gaps = logits.max(axis=1, keepdims=True) - logits
    data, folds = CalibrationSet(logits, labels, np.ones(len(labels))), np.arange(len(labels)) % 5
    return gaps, *learn_discriminant(data, gaps, folds)


def test_on_many_rows_they_are_student_densities_with_each_class_s_moments():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=30_000)
    logits = 2 * np.eye(3)[labels] + rng.normal(size=(30_000, 3)) * (1 + np.eye(3)[labels - 1])
    gaps, clouds, _ = clouds_of(logits, labels)

    plane, sizes = logits[:, 1:] - logits[:, :1], softmax(logits, axis=1).sum(axis=0)
    members = (plane[labels == label] for label in range(3))
    densities = [multivariate_t(x.mean(axis=0), np.cov(x.T), df=6).pdf(plane) for x in members]
    expected = np.transpose(densities) * sizes
    found = clouds.replace(softness=1e9).apply(np, gaps) - gaps
    np.testing.assert_allclose(softmax(found, 1), softmax(np.log(expected), 1), atol=0.01)


def test_a_row_s_feature_in_training_knows_nothing_of_its_label():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(300, 20)), rng.integers(20, size=300)
    gaps, clouds, features = clouds_of(np.tile(logits, (2, 1)), np.tile(labels, 2))
    assert np.mean((clouds.apply(np, gaps) - gaps)[:300].argmax(axis=1) == labels) > 0.6
    assert np.mean((features - gaps)[:300].argmax(axis=1) == labels) < 0.1


def unequally_wide(n_rows, n_classes, rng):
    labels = rng.integers(n_classes, size=n_rows)
    widths = np.geomspace(0.3, 2.4, n_classes)[labels, None]
    return np.eye(n_classes)[labels] + widths * rng.normal(size=(n_rows, n_classes)), labels


def test_they_help_on_few_rows(no_networks, monkeypatch):
    rng = np.random.default_rng(0)
    rows, (new, labels) = unequally_wide(120, 4, rng), unequally_wide(3000, 4, rng)
    default = cb.BNNCalibrator(random_state=0).fit(*rows).predict_proba(new)
    monkeypatch.setattr("calib_bnn.bnn._learned._DISCRIMINANT_CLASSES", 0)
    without = cb.BNNCalibrator(random_state=0).fit(*rows).predict_proba(new)
    assert log_loss(labels, default) < 0.95 * log_loss(labels, without)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_they_are_saved_and_exported(n_classes, tmp_path, no_networks):
    logits, labels = unequally_wide(120, n_classes, np.random.default_rng(0))
    model = cb.BNNCalibrator(mc_samples=4, random_state=0).fit(logits, labels)
    assert holds(model._fitted_map, Discriminant)
    cb.save(model, tmp_path / "m.calib")
    loaded = cb.load(tmp_path / "m.calib")
    np.testing.assert_array_equal(loaded.predict_proba(logits), model.predict_proba(logits))
    assert_exports_agree(loaded, logits)


def test_a_score_beyond_two_separate_clouds_stays_sure():
    rng = np.random.default_rng(0)
    y = (rng.random(100) < 0.5).astype(int)
    fitted = cb.BNNCalibrator(random_state=0).fit(6 * y - 3 + rng.normal(0, 0.5, 100), y)
    beyond = fitted.predict_proba([5, 10, 100.0])[:, 1]
    assert min(beyond) > 0.995
