import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import calib_bnn
from tests.scaling.generators import affine_problem, beta_problem, draw_labels


def true_logits(name, scores, seed):
    """A map from the named family, with parameters that change with the seed."""
    n_classes = scores.shape[1]
    mixing = 0 if name in ("VectorScaling", "PlattScaling", "BetaCalibrator") else 0.3
    *_, coef, intercept = affine_problem(1, n_classes, mixing=mixing, seed=seed)
    if name == "TemperatureScaling":
        return coef[0, 0] * scores
    if name == "PlattScaling":
        return coef[0, 0] * scores + intercept
    if name == "StructuredScaling":
        return 0.7 * scores + intercept
    is_of_logits = name in ("VectorScaling", "MatrixScaling")
    return (scores if is_of_logits else log_softmax(scores, axis=1)) @ coef.T + intercept


@pytest.mark.parametrize(
    ("name", "n_classes", "n_rows", "n_fits"),
    [
        ("TemperatureScaling", 3, 500, 200),
        ("PlattScaling", 2, 500, 150),
        ("BetaCalibrator", 2, 500, 150),
        ("VectorScaling", 4, 1000, 50),
        ("MatrixScaling", 4, 1000, 40),
        ("DirichletCalibrator", 4, 1000, 40),
        ("StructuredScaling", 4, 1000, 40),
        ("MatrixScaling", 50, 6000, 2),
    ],
)
def test_intervals_cover_the_true_probability(name, n_classes, n_rows, n_fits):
    covered = []
    for seed in range(n_fits):
        rng = np.random.default_rng([1, seed])
        scores = 1.5 * rng.normal(size=(n_rows + 50, n_classes))
        logits = true_logits(name, scores, seed)
        if name in ("BetaCalibrator", "DirichletCalibrator"):
            scores = softmax(scores, axis=1)
        model = getattr(calib_bnn, name)(posterior="laplace", random_state=seed)
        model.fit(scores[50:], draw_labels(logits[50:], rng))
        lower, upper = model.predict_interval(scores[:50])
        truth = softmax(logits[:50], axis=1)
        covered.append(np.mean((lower <= truth) & (truth <= upper)))
    print(f"\n{name}, {n_classes} classes: {np.mean(covered):.1%}")
    assert 0.85 < np.mean(covered) < 0.95


def test_the_plain_posterior_has_the_textbook_standard_errors():
    proba, y, _ = beta_problem(400, 0.6, 1.5, 0.3)
    features = np.column_stack([np.log(proba), -np.log1p(-proba), np.ones(400)])
    plain = {"penalty": None, "smoothing": False, "posterior": "laplace", "random_state": 0}
    beta = calib_bnn.BetaCalibrator(**plain).fit(proba, y)
    fitted = expit(features @ np.append(beta.coef_, beta.intercept_))
    covariance = np.linalg.inv(features.T * fitted * (1 - fitted) @ features)
    expected = np.sqrt(np.diag(features[:5] @ covariance @ features[:5].T))
    for model in (beta, calib_bnn.DirichletCalibrator(**plain).fit(proba, y)):
        draws = model.sample_proba(proba[:5], n_draws=8000)
        spread = np.log(draws[..., 1] / draws[..., 0]).std(axis=0)
        np.testing.assert_allclose(spread, expected, rtol=0.04)


@pytest.mark.parametrize("n_classes", [3, 45])
@pytest.mark.parametrize("penalty", ["l1", "l0", "odir"])
def test_the_prediction_is_the_mean_of_the_draws(penalty, n_classes):
    scores, y, *_ = affine_problem(300, n_classes)
    model = calib_bnn.MatrixScaling(
        penalty=penalty, alpha=0.1, posterior="laplace", classes=range(n_classes), random_state=0
    )
    draws = model.fit(scores, y).sample_proba(scores[:9])
    assert draws.std(axis=0).min() > 0
    np.testing.assert_allclose(model.predict_proba(scores[:9]), draws.mean(axis=0))
