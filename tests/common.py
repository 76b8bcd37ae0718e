"""Every calibrator in the package, and scores to try them on."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.model_selection import check_cv

import calib_bnn
from calib_bnn._core.estimator import Calibrator

CALIBRATORS = [
    value
    for value in vars(calib_bnn).values()
    if isinstance(value, type) and issubclass(value, Calibrator)
]

# Smaller searches and shorter training, where the defaults would make the suite slow.
QUICK_SETTINGS = {
    "BNNCalibratorCV": {
        "calibrator": calib_bnn.BNNCalibrator(max_iter=150),
        "betas": (1.0,),
        "hidden_layer_sizes": ((64,),),
        "mc_samples": (4, 8),
        "cv": 2,
    },
    "OnlineCalibrator": {"calibrator": calib_bnn.StructuredScaling()},
    "AutoCalibrator": {
        "candidates": [calib_bnn.IdentityCalibrator(), calib_bnn.TemperatureScaling()],
        "cv": 2,
    },
}


def make(calibrator_type, **params):
    calibrator = calibrator_type(**QUICK_SETTINGS.get(calibrator_type.__name__, {}) | params)
    if "random_state" in calibrator.get_params() and "random_state" not in params:
        calibrator.set_params(random_state=0)
    return calibrator


NO_BIAS = ["IdentityCalibrator", "TemperatureScaling"]


def with_bias(kind, **params):
    """Like ``make``, but a search has a candidate that can move the class rates."""
    if kind is calib_bnn.AutoCalibrator:
        params["candidates"] = [calib_bnn.TemperatureScaling(), calib_bnn.BetaCalibrator()]
    return make(kind, **params)


def for_each_calibrator(*, but=()):
    chosen = [kind for kind in CALIBRATORS if kind.__name__ not in but]
    return pytest.mark.parametrize("kind", chosen, ids=lambda kind: kind.__name__)


def overconfident(n_rows=300, n_classes=3, seed=0, temperature=2.0):
    """Logits that are calibrated once divided by ``temperature``, their labels and the truth."""
    rng = np.random.default_rng(seed)
    true_logits = rng.normal(0, 2, (n_rows, n_classes))
    labels = (true_logits + rng.gumbel(size=true_logits.shape)).argmax(axis=1)
    return true_logits * temperature, labels, softmax(true_logits, axis=1)


def held_out_margins(model, X, y, cv, groups=None, weights=None):
    """Each fold's scores, with the mean and the spread that the final model has on its rows."""

    def fit(rows):
        params = {} if weights is None else {"sample_weight": weights[rows]}
        return clone(model).fit(X[rows], y[rows], **params)

    def moments(fitted, rows):
        scores = fitted.decision_function(X[rows])
        mean = partial(np.average, axis=0, weights=None if weights is None else weights[rows])
        deviations = scores - mean(scores)
        has_classes = y.ndim == 1 and scores.ndim == 2
        return mean(scores), np.sqrt(mean(deviations.var(axis=1) if has_classes else deviations**2))

    final = fit(slice(None))
    margins = final.decision_function(X) * np.nan
    for train, test in check_cv(cv, y, classifier=True).split(X, y, groups):
        (centre, spread), (to_centre, to_spread) = (moments(m, train) for m in (fit(train), final))
        margins[test] = (
            fit(train).decision_function(X[test]) - centre
        ) / spread * to_spread + to_centre
    return margins, final


def events(n_rows, level=0.0, seed=0, signal=1.5):
    """True log-odds around ``level``, and outcomes drawn from them."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(level, signal, n_rows)
    return log_odds, (rng.random(n_rows) < expit(log_odds)).astype(int)


def loss_over_truth(proba, log_odds):
    """The expected log loss of the second column, over that of the true probabilities."""
    truth = np.column_stack([expit(-log_odds), expit(log_odds)])
    return np.sum(truth * np.log(proba)) / np.sum(truth * np.log(truth))


def assert_is_distribution(proba, shape):
    assert proba.shape == shape
    assert proba.dtype == np.float64
    assert np.all(proba >= 0)
    np.testing.assert_allclose(proba.sum(axis=-1), 1, atol=1e-12)


def near_copies(X, y, n_copies=5):
    """Several visits of each patient, with one outcome: their rows, labels and patients."""
    patients = np.repeat(np.arange(len(y)), n_copies)
    noise = np.random.default_rng(0).normal(0, 0.01, np.shape(X[patients]))
    return X[patients] + noise, y[patients], patients
