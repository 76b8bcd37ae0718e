import numpy as np
import pytest

from calib_bnn import (
    BetaCalibrator,
    DirichletCalibrator,
    MatrixScaling,
    PlattScaling,
    StructuredScaling,
    TemperatureScaling,
    VectorScaling,
)
from calib_bnn.exceptions import NoEffectWarning
from tests.scaling.generators import affine_problem, draw_labels

KINDS = [
    BetaCalibrator,
    DirichletCalibrator,
    MatrixScaling,
    PlattScaling,
    StructuredScaling,
    VectorScaling,
]
PENALTIES = ["l2", "l1", "elasticnet", "l0", "odir"]


def gradients(model, scores, y):
    """Of the mean log loss, in W and b."""
    residuals = model.predict_proba(scores) - np.eye(scores.shape[1])[y]
    return residuals.T @ scores / len(y), residuals.mean(axis=0)


@pytest.mark.parametrize("n_classes", [4, 17])
def test_odir_meets_its_optimality_conditions(n_classes):
    scores, y, *_ = affine_problem(600, n_classes)
    alpha = {"off_diagonal": 3.0, "intercept": 0.5}
    model = MatrixScaling(penalty="odir", alpha=alpha, tol=1e-12, smoothing=False).fit(scores, y)
    in_coef, in_intercept = gradients(model, scores, y)
    off_diagonal = model.coef_ - np.diag(model.coef_.diagonal())
    pull = 2 * 3.0 / (n_classes * (n_classes - 1)) * off_diagonal
    np.testing.assert_allclose(in_coef, -pull, atol=1e-7)
    np.testing.assert_allclose(in_intercept, -2 * 0.5 / n_classes * model.intercept_, atol=1e-7)


@pytest.mark.parametrize("n_classes", [4, 17])
@pytest.mark.parametrize(("penalty", "share"), [("l2", 0), ("elasticnet", 0.5), ("l1", 1)])
def test_the_elastic_net_meets_its_optimality_conditions(penalty, share, n_classes):
    scores, y, *_ = affine_problem(600, n_classes)
    model = MatrixScaling(penalty=penalty, alpha=0.01, tol=1e-12, smoothing=False).fit(scores, y)
    temperature = TemperatureScaling().fit(scores, y).temperature_
    in_coef, in_intercept = gradients(model, scores, y)
    off = ~np.eye(n_classes, dtype=bool)
    values = np.append(model.coef_[off] * temperature, model.intercept_)
    slopes = np.append(in_coef[off] / temperature, in_intercept) / 0.01 + 2 * (1 - share) * values
    is_zero = values == 0
    assert is_zero.any() == (share > 0)
    np.testing.assert_allclose(slopes[~is_zero], -share * np.sign(values[~is_zero]), atol=1e-4)
    assert np.all(np.abs(slopes[is_zero]) <= share + 1e-4)
    assert in_coef.trace() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("n_classes", [5, 17])
def test_l0_finds_the_true_entries_without_shrinking_them(n_classes):
    rng = np.random.default_rng(0)
    scores, coef = 2 * rng.normal(size=(5000, n_classes)), 0.7 * np.eye(n_classes)
    coef[0, 3], coef[2, 1] = 0.5, -0.4
    model = MatrixScaling(penalty="l0", alpha=0.002).fit(scores, draw_labels(scores @ coef.T, rng))
    np.testing.assert_array_equal(model.coef_ != 0, coef != 0)
    np.testing.assert_allclose(model.coef_, coef, atol=0.08)
    assert not model.intercept_.any()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not StructuredScaling])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet", "l0"])
def test_a_strong_penalty_leaves_temperature_scaling(kind, penalty):
    scores, y, *_ = affine_problem(300, 2)
    np.testing.assert_allclose(
        kind(penalty=penalty, alpha=1e6).fit(scores, y).predict_proba(scores),
        TemperatureScaling().fit(scores, y).predict_proba(scores),
        atol=1e-5,
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("penalty", [None, *PENALTIES])
def test_neither_scale_nor_repetition_matters(kind, penalty):
    scores, y, *_ = affine_problem(100, 3)
    counts = np.arange(100) % 3
    weighted = kind(penalty=penalty).fit(1e4 * scores, y, sample_weight=counts)
    repeated = kind(penalty=penalty).fit(1e-4 * scores.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(
        weighted.predict_proba(1e4 * scores), repeated.predict_proba(1e-4 * scores), atol=1e-6
    )


@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_chosen_strengths_can_be_passed_back(penalty):
    scores, y, *_ = affine_problem(300, 3)
    chosen = MatrixScaling(penalty=penalty).fit(scores, y)
    given = MatrixScaling(penalty=penalty, alpha=chosen.alpha_).fit(scores, y)
    np.testing.assert_allclose(given.predict_proba(scores), chosen.predict_proba(scores), atol=1e-6)


def test_the_penalty_relaxes_where_the_classes_mix():
    pure, mixed = (
        MatrixScaling().fit(*affine_problem(2000, 6, mixing=mixing)[:2]).alpha_["off_diagonal"]
        for mixing in (0, 1)
    )
    assert mixed < pure / 10


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MatrixScaling(penalty="ridge"), "penalty must be one of"),
        (MatrixScaling(penalty="platt"), "penalty must be one of"),
        (MatrixScaling(alpha=-1), "alpha"),
        (MatrixScaling(alpha={"diagonal": 1}), "off_diagonal"),
        (MatrixScaling(l1_ratio=2), "l1_ratio"),
        (MatrixScaling(tol=0), "tol"),
        (MatrixScaling(posterior="mcmc"), "posterior"),
        (StructuredScaling(form="full"), "form"),
        (BetaCalibrator(variant="a"), "variant"),
        (PlattScaling(feature="log"), "feature"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([-1.0, 1.0], [0, 1])


def test_a_strength_without_a_penalty_warns():
    with pytest.warns(NoEffectWarning, match="alpha"):
        VectorScaling(penalty="none", alpha=0.1).fit([-1.0, 1.0], [0, 1])
