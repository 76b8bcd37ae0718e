"""A wrapper's pickle names nothing private, so the code behind it may move."""

import pickle
import pickletools

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.svm import SVC

import calib_bnn as cb
from calib_bnn.regression import CalibratedRegressor
from tests.common import overconfident
from tests.persistence.fixtures import SAVED

X, Y, _ = overconfident(60)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
LABELS = (X + np.random.default_rng(0).logistic(size=X.shape) > 0).astype(int)
EACH_LABEL = MultiOutputClassifier(LogisticRegression())
TEMPERATURE = cb.TemperatureScaling()

CASES = {
    "classes": (cb.CalibratedClassifier(LogisticRegression(), TEMPERATURE), X, Y),
    "labels": (cb.CalibratedClassifier(EACH_LABEL), X, LABELS),
    "covariates": (cb.CalibratedClassifier(LogisticRegression(), covariates=[1]), FRAME, Y),
    "kernel": (
        cb.CalibratedClassifier(SVC(kernel="precomputed"), TEMPERATURE, ensemble=True),
        X @ X.T,
        Y,
    ),
    "step": (cb.ClassifierScores(LogisticRegression()), X, Y),
    "step of labels": (cb.ClassifierScores(EACH_LABEL), X, LABELS),
    "dense": (cb.DenseCalibrator(TEMPERATURE), X.reshape(6, 10, 3), Y.reshape(6, 10)),
    "regressor": (CalibratedRegressor(BayesianRidge()), X, X[:, 0] + Y),
}


def assert_names_nothing_private(model):
    assert [name for name in vars(model) if name.startswith("_")] == []
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(model)) if type(text) is str]
    assert {text for text in texts if "calib_bnn" in text} == {"calib_bnn"}


@pytest.mark.parametrize("case", CASES)
def test_a_new_pickle_names_nothing_private_and_is_whole(case):
    model, X, y = CASES[case]
    assert_names_nothing_private(model := clone(model).fit(X, y))
    method = next(
        name for name in ("predict_proba", "transform", "predict") if hasattr(model, name)
    )
    found, expected = (getattr(m, method)(X) for m in (pickle.loads(pickle.dumps(model)), model))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("folder", ["saved", "saved-2", "saved-2-release"])
@pytest.mark.parametrize("name", ["CalibratedClassifier-ensemble", "Pipeline"])
def test_a_released_pickle_opens_without_its_private_attributes(folder, name):
    model = joblib.load(SAVED.with_name(folder) / f"{name}.joblib")
    assert_names_nothing_private(model := model[0] if name == "Pipeline" else model)
    assert model.multilabel_ is False
