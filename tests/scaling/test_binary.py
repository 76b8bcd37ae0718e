import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier

from calib_bnn import BetaCalibrator, DirichletCalibrator, PlattScaling
from tests.scaling.generators import affine_problem, beta_problem
from tests.scaling.test_multiclass import PLAIN, logistic_regression


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("classifier", "method"),
    [
        (RidgeClassifier(), "decision_function"),
        (RandomForestClassifier(10, random_state=0), "predict_proba"),
    ],
)
def test_platt_matches_scikit_learn(classifier, method, n_classes):
    X, y = make_classification(500, n_informative=5, n_classes=n_classes, random_state=0)
    frozen = FrozenEstimator(classifier.fit(X[:200], y[:200]))
    X, y, weights = X[200:], y[200:], np.arange(300) % 3 + 1.0
    scores = getattr(frozen, method)(X)
    with pytest.warns(UserWarning, match="sample_weight"):
        theirs = CalibratedClassifierCV(frozen).fit(X, y, sample_weight=weights)
    ours = PlattScaling(feature="raw", smoothing=False, weight_type="counts").fit(
        scores, y, weights
    )
    np.testing.assert_allclose(ours.predict_proba(scores), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "features"),
    [
        (PlattScaling(**PLAIN), lambda p: [logit(p)]),
        (PlattScaling(feature="raw", **PLAIN), lambda p: [p]),
        (BetaCalibrator(**PLAIN), lambda p: [np.log(p), np.log1p(-p)]),
        (BetaCalibrator(variant="am", **PLAIN), lambda p: [logit(p)]),
    ],
)
def test_plain_fits_are_logistic_regression(model, features):
    proba, y, _ = beta_problem(500, 0.6, 1.5, 0.3)
    expected = logistic_regression(np.column_stack(features(proba)), y)
    np.testing.assert_allclose(model.fit(proba, y).predict_proba(proba), expected, atol=1e-6)


def test_the_ab_variant_keeps_the_midpoint():
    proba, y, _ = beta_problem(500, 0.8, 1.5, -0.5)
    features = np.column_stack([np.log(2 * proba), -np.log(2 - 2 * proba)])
    expected = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-10).fit(features, y)
    model = BetaCalibrator(variant="ab", **PLAIN).fit(proba, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba([0.5]), [[0.5, 0.5]])


def test_each_map_recovers_the_true_parameters():
    beta = BetaCalibrator().fit(*beta_problem(50_000, 0.6, 1.5, 0.3)[:2])
    np.testing.assert_allclose([*beta.coef_[0], *beta.intercept_], [0.6, 1.5, 0.3], atol=0.08)
    proba, y, _ = beta_problem(50_000, 0.7, 0.7, -0.4)
    platt = PlattScaling().fit(10 * logit(proba), y)
    np.testing.assert_allclose([*platt.coef_, *platt.intercept_], [0.07, -0.4], rtol=0.05)


def test_two_class_dirichlet_is_beta_calibration():
    proba, y, _ = beta_problem(500, 0.6, 1.5, 0.3)
    beta, dirichlet = (
        kind(**PLAIN).fit(proba, y).predict_proba(proba)
        for kind in (BetaCalibrator, DirichletCalibrator)
    )
    np.testing.assert_allclose(beta, dirichlet, atol=1e-7)


@pytest.mark.parametrize(("a", "b"), [(-0.7, 1.5), (1.5, -0.7), (-0.05, -0.05)])
def test_beta_matches_a_bounded_optimiser_where_a_bound_holds(a, b):
    proba, y, _ = beta_problem(800, a, b, 0.2)
    features = np.stack([np.log(proba), -np.log1p(-proba), np.ones(800)])
    best = minimize(
        lambda theta: np.logaddexp(0, (1 - 2 * y) * (theta @ features)).mean(),
        np.ones(3),
        bounds=[(0, None), (0, None), (None, None)],
        tol=1e-14,
    ).x
    model = BetaCalibrator(**PLAIN).fit(proba, y)
    assert model.coef_.min() == 0
    np.testing.assert_allclose(model.predict_proba(proba)[:, 1], expit(best @ features), atol=1e-5)


@given(
    st.sampled_from(["abm", "am", "ab"]),
    st.sampled_from([None, "platt", "l2", "l1", "elasticnet", "l0", "odir"]),
    st.floats(-2, 2),
    st.floats(-2, 2),
)
@pytest.mark.filterwarnings("ignore:The higher the score")
def test_beta_is_monotone(variant, penalty, a, b):
    model = BetaCalibrator(variant=variant, penalty=penalty).fit(*beta_problem(80, a, b, 0)[:2])
    steps = np.diff(model.predict_proba(np.linspace(0, 1, 50))[:, 1])
    assert (model.score_line_[0] * steps).min() > -1e-12


def test_platt_is_not_troubled_by_a_large_offset():
    proba, y, _ = beta_problem(300, 1, 1, 0)
    near, far = (
        PlattScaling().fit(s, y).predict_proba(s) for s in (logit(proba), logit(proba) + 1e6)
    )
    np.testing.assert_allclose(far, near, atol=1e-5)


@pytest.mark.parametrize("multiclass", ["ovr", "top_label"])
def test_more_classes_get_a_logistic_regression_for_each_event(multiclass):
    scores, y, *_ = affine_problem(1000, 4)
    proba = softmax(scores / 2, axis=1)
    events = [(proba[:, k], y == k) for k in range(4)]
    if multiclass == "top_label":
        events = [(proba.max(axis=1), y == proba.argmax(axis=1))]

    def slopes(features):
        model = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-10)
        return np.vstack([model.fit(np.column_stack(features(p)), hit).coef_ for p, hit in events])

    platt = PlattScaling(multiclass=multiclass, feature="raw", **PLAIN).fit(proba, y)
    np.testing.assert_allclose(platt.coef_, slopes(lambda p: [p])[:, 0], atol=1e-5)
    beta = BetaCalibrator(multiclass=multiclass, **PLAIN).fit(proba, y)
    np.testing.assert_allclose(beta.coef_, slopes(lambda p: [np.log(p), -np.log1p(-p)]), atol=1e-5)
