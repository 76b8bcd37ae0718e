"""What every calibrator promises, beyond the stock checks and the pitfalls."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from calib_bnn import CalibratedClassifier, ClassifierScores
from calib_bnn._core.draws import PosteriorCalibrator
from tests.common import (
    CALIBRATORS,
    assert_is_distribution,
    for_each_calibrator,
    held_out_margins,
    make,
    overconfident,
)

LOGITS, LABELS, _ = overconfident()


@for_each_calibrator(but=["IdentityCalibrator"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_log_loss_comes_close_to_that_of_the_truth(kind, n_classes):
    logits, labels, truth = overconfident(4000, n_classes, temperature=3.0)
    proba = make(kind).fit(logits[:2000], labels[:2000]).predict_proba(logits[2000:])
    assert log_loss(labels[2000:], proba) < 1.1 * log_loss(labels[2000:], truth[2000:])


@for_each_calibrator()
def test_one_seed_gives_one_result_through_clone_and_pickle(kind):
    calibrator = make(kind).fit(LOGITS, LABELS)
    expected = calibrator.predict_proba(LOGITS)
    for copy in (clone(calibrator).fit(LOGITS, LABELS), pickle.loads(pickle.dumps(calibrator))):
        np.testing.assert_array_equal(copy.predict_proba(LOGITS), expected)


@for_each_calibrator()
def test_a_second_fit_starts_afresh(kind):
    frame = pd.DataFrame(overconfident(n_classes=2)[0], columns=["a", "b"])
    calibrator = make(kind).fit(frame, LABELS % 2).fit(LOGITS, LABELS)
    fresh = make(kind).fit(LOGITS, LABELS)
    assert vars(calibrator).keys() == vars(fresh).keys()
    np.testing.assert_array_equal(calibrator.predict_proba(LOGITS), fresh.predict_proba(LOGITS))


@for_each_calibrator()
def test_weights_are_counts(kind):
    counts = np.random.default_rng(0).integers(0, 4, len(LABELS))
    weighted = make(kind).fit(LOGITS[::-1], LABELS[::-1], sample_weight=counts[::-1])
    repeated = make(kind).fit(LOGITS.repeat(counts, axis=0), LABELS.repeat(counts))
    np.testing.assert_allclose(
        weighted.predict_proba(LOGITS), repeated.predict_proba(LOGITS), atol=1e-6
    )


@for_each_calibrator()
def test_the_users_arrays_are_not_changed(kind):
    arrays = LOGITS.copy(), LABELS.copy(), np.linspace(0, 2, len(LABELS))
    make(kind).fit(*arrays).predict_proba(arrays[0])
    for after, before in zip(arrays, (LOGITS, LABELS, np.linspace(0, 2, 300)), strict=True):
        np.testing.assert_array_equal(after, before)
        assert after.flags.writeable


@for_each_calibrator()
def test_a_margin_is_read_as_two_logits(kind):
    logits, labels, _ = overconfident(n_classes=2)
    margins = logits[:, 1] - logits[:, 0]
    results = [
        make(kind).fit(scores, labels).predict_proba(scores)
        for scores in (margins, margins[:, None], np.outer(margins, [-0.5, 0.5]))
    ]
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_allclose(results[0], results[2], atol=1e-6)


@for_each_calibrator()
def test_feature_names_are_checked(kind):
    frame = pd.DataFrame(LOGITS, columns=["a", "b", "c"])
    calibrator = make(kind).fit(frame, LABELS)
    assert list(calibrator.feature_names_in_) == ["a", "b", "c"]
    with pytest.raises(ValueError, match="feature names"):
        calibrator.predict_proba(frame[["b", "a", "c"]])


@for_each_calibrator()
def test_grid_search_on_raw_scores(kind):
    search = GridSearchCV(
        make(kind), {"input_type": ["auto", "logits"]}, scoring="neg_log_loss", cv=2
    )
    first, second = search.fit(LOGITS, LABELS).cv_results_["mean_test_score"]
    assert first == second > -np.log(3)


@for_each_calibrator()
@pytest.mark.parametrize("n_classes", [2, 3])
def test_wrapper_and_pipeline_equal_a_fit_on_out_of_fold_scores(kind, n_classes):
    X, y, _ = overconfident(n_classes=n_classes)
    model = LogisticRegression(C=0.001)
    held_out = ClassifierScores(model, cv=3).fit_transform(X, y)
    margins, final = held_out_margins(model, X, y, 3)
    np.testing.assert_allclose(held_out.reshape(margins.shape), margins, atol=1e-12)
    expected = make(kind).fit(held_out, y).predict_proba(final.decision_function(X))
    wrapper = CalibratedClassifier(model, make(kind), cv=3)
    pipeline = make_pipeline(ClassifierScores(model, cv=3), make(kind))
    for composed in (wrapper, pipeline):
        np.testing.assert_allclose(composed.fit(X, y).predict_proba(X), expected, atol=1e-12)


@pytest.mark.parametrize(
    "kind", [kind for kind in CALIBRATORS if issubclass(kind, PosteriorCalibrator)]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_posterior(kind, n_classes):
    params = {"posterior": "laplace"} if "posterior" in kind().get_params() else {}
    logits, labels, _ = overconfident(6000, n_classes)
    few = make(kind, **params).fit(logits[:60], labels[:60])
    many = make(kind, **params).fit(logits, labels)
    new = logits[:50]

    draws = few.sample_proba(new, n_draws=6)
    assert_is_distribution(draws, (6, 50, n_classes))
    np.testing.assert_allclose(few.sample_proba(new[7:8], n_draws=6), draws[:, 7:8], atol=1e-6)

    (lower, upper), (narrow_lower, narrow_upper) = (
        few.predict_interval(new, p) for p in (0.9, 0.5)
    )
    assert np.all(
        (lower <= narrow_lower) & (narrow_lower <= narrow_upper) & (narrow_upper <= upper)
    )
    assert np.mean((lower <= few.predict_proba(new)) & (few.predict_proba(new) <= upper)) > 0.9

    uncertainty = few.predict_uncertainty(new, n_draws=100)
    draws = few.sample_proba(new, n_draws=100)
    mean = draws.mean(axis=0)
    np.testing.assert_allclose(uncertainty.total, entropy(mean, axis=1))
    np.testing.assert_allclose(uncertainty.aleatoric, entropy(draws, axis=2).mean(axis=0))
    # The mutual information is also the mean divergence of a draw from the mean prediction.
    divergence = entropy(draws, mean[None], axis=2).mean(axis=0)
    np.testing.assert_allclose(uncertainty.epistemic, divergence, atol=1e-12)
    assert 0 < many.predict_uncertainty(new, 100).epistemic.mean() < uncertainty.epistemic.mean()
