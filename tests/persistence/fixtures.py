"""Record the cases that the current format lacks: ``python -m tests.persistence.fixtures``.

A case is a ``.calib`` file, a joblib pickle, and an ``.npz`` of new rows with their answers. They
stand for the files that users hold. Once released, never write them again.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.linear_model import BayesianRidge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import calib_bnn as cb
from calib_bnn.metrics import ece_scorer
from calib_bnn.persistence._catalogue import calibrator_classes
from calib_bnn.regression import CalibratedRegressor, GPBetaCalibrator

# "saved" is format 1. "saved-2" was written as format 2 grew, and "saved-2-release" at its release.
SAVED = Path(__file__).with_name("saved-3")
CLASSES = {cls.__name__: cls for cls in calibrator_classes()}
N_NEW = 5


def logits(classes=("ant", "bee", "cat"), n_rows=65):
    rng = np.random.RandomState(0)
    X = 3 * rng.randn(n_rows, len(classes))
    return X, np.array([rng.choice(classes, p=p) for p in softmax(X / 2, axis=1)])


def wide(n_classes):
    return partial(logits, list(range(n_classes)))


def margins():
    X, y = logits([False, True])
    X[1, 1] = -np.inf
    return X[:, 1] - X[:, 0], y


def one_probability():
    X, y = logits(["no", "yes"])
    return softmax(X, axis=1)[:, 1].round(1), y


def probabilities():
    X, y = logits()
    return softmax(X, axis=1).round(2), y


def percentages():
    X, y = probabilities()
    return 100 * X, y


def masked_later():
    X, y = logits()
    X[[0, 1], [2, 0]] = -np.inf, -1e9
    return X, y


def masked_often():
    X, y = logits()
    X[(y != "cat") & (np.arange(65) % 3 > 0), 2] = -np.inf
    return X, y


def rare_events():
    rng = np.random.RandomState(0)
    X = rng.normal(-3, 1, 400)
    return 2 * X, rng.logistic(size=400) < X


def downsampled():
    X, y = margins()
    return X, y, np.where(y, 1, 25)


def scorecard():
    X, y = rare_events()
    return 600 - 10 * X, y


def leaking():
    X, _ = logits(n_rows=1500)
    truth = X + np.roll(X, 1, axis=1)
    return X, (truth + np.random.RandomState(0).gumbel(size=X.shape)).argmax(axis=1)


def rare_in_places():
    X, y = rare_events()
    return np.column_stack([X, np.arange(400) % 3]), y


def dated():
    X, y = rare_events()
    days = np.datetime64("2025-01-01") + np.arange(400)[::-1] // 4
    return np.column_stack([X.astype(str), days.astype(str)]), y


def in_two_units():
    X, y = rare_events()
    version = np.arange(400) % 2
    return np.column_stack([X * 10**version, version]), y


def named_out_of_order():
    X, y = logits(["cat", "ant", "bee"])
    return pd.DataFrame(X, columns=["cat", "ant", "bee"]), y


def tags():
    X, _ = logits()
    return X, np.where(np.arange(65)[:, None] % 9 == range(3), np.nan, X[::-1] / 2 + X > 1)


def images():
    X, y = logits([0, 1, 2], n_rows=120)
    y[::7] = 255
    return X.reshape(20, 2, 3, 3).transpose(0, 3, 1, 2), y.reshape(20, 2, 3)


def described():
    X, y = logits(n_rows=200)
    age, place = np.linspace(60, 20, 200), np.where(y == "ant", "west", "east")
    age[1], place[2::3] = np.nan, "north"
    return np.column_stack([X.astype(str), place, age.astype(str)]), y


def choices():
    X, y = logits(list(range(30)))
    X[::2, 20:] = -np.inf
    return X, y % 20


def top_two():
    X, y = logits(list(range(5)))
    ranks = (X[np.arange(65), y, None] < X).sum(axis=1)
    return -np.sort(-np.log(softmax(X, axis=1)))[:, :2], ranks.clip(max=2)


def moments():
    rng = np.random.RandomState(0)
    X = np.column_stack([rng.randn(65), rng.uniform(0.5, 1.5, 65)])
    return X, X[:, 0] + 2 * X[:, 1] * rng.randn(65)


class Case(NamedTuple):
    estimator: Any
    rows: Callable = logits

    def fit(self):
        """Fit on a few generated rows, and return some new ones."""
        X, *rest = self.rows()
        self.estimator.fit(X[N_NEW:], *(part[N_NEW:] for part in rest))
        return X[:N_NEW]


# Files stay small, and every kind of fitted state is in one of them.
SMALL_BNN = {"hidden_layer_sizes": (4,), "max_iter": 50}
SMALL = {
    "AutoCalibrator": {
        "candidates": [cb.TemperatureScaling(), cb.BNNCalibrator(**SMALL_BNN)],
        "scoring": ece_scorer,
        "cv": 2,
    },
    "BNNCalibrator": SMALL_BNN,
    "OnlineCalibrator": {"calibrator": cb.TemperatureScaling(posterior="laplace")},
    "DenseCalibrator": {
        "calibrator": cb.TemperatureScaling(posterior="laplace"),
        "class_axis": 1,
        "ignore_label": 255,
    },
    "BNNCalibratorCV": {
        "calibrator": cb.BNNCalibrator(max_iter=50),
        "betas": (0.5, 1),
        "hidden_layer_sizes": [(4,)],
        "cv": 2,
    },
}
OWN_ROWS = {"DenseCalibrator": images, "MultilabelCalibrator": tags}
LAPLACE = {"posterior": "laplace"}
UNTRAINED = dict.fromkeys(SMALL_BNN, "auto")
SAMPLING = {"weight_type": "sampling"}
VARIANTS = {
    "AutoCalibrator-masked": ({"candidates": "auto", "scoring": None}, masked_often),
    "AutoCalibrator-rare": ({}, rare_events),
    "BNNCalibrator-generic": ({"prior": "generic"}, logits),
    "BNNCalibrator-last-layer-masked": (UNTRAINED, masked_often),
    "BNNCalibrator-last-layer-monotone": (UNTRAINED | {"monotone": True}, rare_events),
    "BNNCalibrator-last-layer-preserving": (UNTRAINED | {"preserve_accuracy": True}, logits),
    "BNNCalibrator-dated": (UNTRAINED | {"covariates": [1]}, dated),
    "OnlineCalibrator-wide": ({"classes": list(range(129))}, wide(129)),
    "BNNCalibrator-leaking": (UNTRAINED, leaking),
    "BNNCalibrator-rare": (UNTRAINED, rare_events),
    "BNNCalibrator-rare-covariates": (UNTRAINED | {"covariates": [1]}, rare_in_places),
    "BNNCalibrator-rescaled": (UNTRAINED | {"covariates": [1]}, in_two_units),
    "BNNCalibrator-sampled": (UNTRAINED | SAMPLING, downsampled),
    "BNNCalibrator-scorecard": (UNTRAINED, scorecard),
    "BNNCalibratorCV-preserving": (
        {"calibrator": cb.BNNCalibrator(preserve_accuracy=True, max_iter=50)},
        logits,
    ),
    "BNNCalibratorCV-rare": ({}, rare_events),
    "BNNCalibratorCV-symmetric": (
        {"calibrator": cb.BNNCalibrator(symmetric=True, max_iter=50)},
        choices,
    ),
    "DirichletGPCalibrator-sampled": (SAMPLING, downsampled),
    "GPCalibrator-rare": ({}, rare_events),
    "HistogramBinning-sampled": (SAMPLING, downsampled),
    "IsotonicCalibrator-masked": ({}, masked_often),
    "PlattScaling-sampled": (LAPLACE | SAMPLING, downsampled),
    "TemperatureScaling-masked": ({}, masked_often),
    "VectorScaling-rare": (LAPLACE, rare_events),
    "VennAbersCalibrator-sampled": (SAMPLING, downsampled),
    "BNNCalibrator-mlp": ({"architecture": "mlp"}, logits),
    "BNNCalibrator-preserving": ({"preserve_accuracy": True}, logits),
    "BNNCalibrator-wide": ({"classes": list(range(129))}, wide(129)),
    "BNNCalibrator-chosen-draws": ({"mc_samples": "auto", "smoothing": False}, probabilities),
    "BNNCalibrator-curve": ({}, margins),
    "BNNCalibrator-clouds": ({}, logits),
    "BNNCalibrator-curve-clouds": ({}, margins),
    "BNNCalibrator-last-layer": (UNTRAINED, logits),
    "BNNCalibrator-last-layer-curve": (UNTRAINED, one_probability),
    "BNNCalibrator-last-layer-symmetric": (UNTRAINED | {"symmetric": True}, choices),
    "BNNCalibrator-monotone": ({"monotone": True}, margins),
    "BNNCalibrator-covariates": ({"covariates": [3, 4]}, described),
    "BNNCalibrator-symmetric": ({"symmetric": True}, choices),
    "BNNCalibrator-top-k": ({"input_type": "top_k"}, top_two),
    "BNNCalibrator-named": ({}, named_out_of_order),
    "BetaCalibrator-percentages": ({}, percentages),
    "DirichletCalibrator-probabilities": ({}, probabilities),
    "GPCalibrator-no-intercept": ({"fit_intercept": False}, probabilities),
    "IsotonicCalibrator-linear": ({"smoothing": False}, probabilities),
    "IsotonicCalibrator-step": ({"interpolation": "step"}, one_probability),
    "MatrixScaling-classwise": (LAPLACE, wide(45)),
    "MatrixScaling-diagonal": (LAPLACE | {"penalty": "l0"}, wide(45)),
    "MatrixScaling-masked": (LAPLACE, masked_later),
    "MultilabelCalibrator-each": ({"calibrator": cb.PlattScaling(**LAPLACE)}, tags),
    "PlattScaling-raw": ({"feature": "raw"}, probabilities),
    "PlattScaling-raw-logits": ({"feature": "raw", "multiclass": "top_label"}, masked_later),
    "StructuredScaling-vector": (LAPLACE | {"form": "vector"}, probabilities),
    "TemperatureScaling-named": ({}, named_out_of_order),
    "VectorScaling-classwise": (LAPLACE, wide(1000)),
    "VennAbersCalibrator-probability": ({}, one_probability),
}


def small(name, **params):
    cls = CLASSES[name]
    seed = {"random_state": 0} if "random_state" in cls().get_params() else {}
    return cls(**seed | SMALL.get(name, {}) | params)


def cases():
    """The unfitted calibrators that ``save`` takes, by file name."""
    found = {}
    for name, cls in CLASSES.items():
        if name in OWN_ROWS or not is_classifier(cls()):
            found[name] = Case(small(name), OWN_ROWS.get(name, moments))
            continue
        found[name], found[f"{name}-margin"] = Case(small(name)), Case(small(name), margins)
        if "posterior" in cls().get_params():
            found[f"{name}-laplace"] = Case(small(name, **LAPLACE))
        if "multiclass" in cls().get_params():
            found[f"{name}-top-label"] = Case(small(name, multiclass="top_label"))
    for name, (params, rows) in VARIANTS.items():
        found[name] = Case(small(name.split("-")[0], **params), rows)
    return found


def wrappers():
    """What holds a user's model, and so can only be pickled."""
    model, bnn = GaussianNB(), partial(small, "BNNCalibrator")
    return {
        "AutoCalibrator-foreign": Case(
            small("AutoCalibrator", candidates=[model, cb.TemperatureScaling()], scoring=None)
        ),
        "CalibratedClassifier": Case(cb.CalibratedClassifier(model, bnn())),
        "CalibratedClassifier-ensemble": Case(
            cb.CalibratedClassifier(model, small("SplineCalibrator"), cv=2, ensemble=True)
        ),
        "CalibratedRegressor": Case(
            CalibratedRegressor(BayesianRidge(), GPBetaCalibrator(n_inducing=4, random_state=0)),
            moments,
        ),
        "Pipeline": Case(make_pipeline(cb.ClassifierScores(model), bnn())),
    }


def predictions(estimator, X):
    if hasattr(estimator, "predict_quantiles"):
        return {"quantiles": estimator.predict_quantiles(X, [0.1, 0.5, 0.9])}
    found = {"proba": estimator.predict_proba(X)}
    if hasattr(estimator, "sample_proba"):
        found["draws"] = estimator.sample_proba(X, n_draws=4)
    elif hasattr(estimator, "predict_interval"):
        found["interval"] = np.array(estimator.predict_interval(X))
    return found


def main():
    SAVED.mkdir(exist_ok=True)
    for name, case in (cases() | wrappers()).items():
        stem = SAVED / name
        if stem.with_suffix(".joblib").exists():
            continue
        X = case.fit()
        columns = {"columns": list(X.columns)} if hasattr(X, "columns") else {}
        np.savez_compressed(stem, X=X, **columns, **predictions(case.estimator, X))
        joblib.dump(case.estimator, stem.with_suffix(".joblib"))
        if name not in wrappers():
            cb.save(case.estimator, stem.with_suffix(".calib"))
        print("wrote", name)


if __name__ == "__main__":
    main()
