import builtins
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import brentq
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics import log_loss

from calib_bnn import DirichletGPCalibrator, GPCalibrator, TemperatureScaling
from calib_bnn.datasets import make_scores, true_probabilities
from tests.common import assert_is_distribution

both = pytest.mark.parametrize("kind", [GPCalibrator, DirichletGPCalibrator])


@both
@pytest.mark.parametrize(
    ("n_classes", "distortion"), [(2, "non_monotone"), (2, "shifted"), (3, "mixed")]
)
def test_much_evidence_finds_the_truth(kind, n_classes, distortion):
    # Each score stands for ten rows, whose labels come in exactly the true proportions.
    scores, _, truth = make_scores(2000, n_classes=n_classes, distortion=distortion, random_state=0)
    labels = np.tile(np.arange(n_classes), 1000)
    calibrator = kind(random_state=0)
    calibrator.fit(scores[:1000].repeat(n_classes, axis=0), labels, 10 * truth[:1000].ravel())
    distance = np.abs(calibrator.predict_proba(scores[1000:]) - truth[1000:]).mean()
    assert distance < (0.01 if kind is GPCalibrator else 0.035)


@both
def test_a_falling_map_is_recovered(kind):
    scores, y, _ = make_scores(5000, distortion="non_monotone", random_state=0)
    margins = [-2.0, -0.6, 0.6, 2.0]
    found = kind(random_state=0).fit(np.diff(scores), y).predict_proba(margins)
    truth = true_probabilities(margins, distortion="non_monotone")
    np.testing.assert_allclose(found, truth, atol=0.06)


def test_without_intercepts_the_classes_are_treated_alike():
    scores, y, _ = make_scores(500, distortion="shifted", random_state=0)
    calibrator = GPCalibrator(fit_intercept=False, random_state=0).fit(scores, y)
    swapped = calibrator.predict_proba(scores[:, ::-1])
    np.testing.assert_allclose(swapped[:, ::-1], calibrator.predict_proba(scores), atol=1e-12)


def test_interval_at_a_repeated_score_is_that_of_a_binomial_share():
    calibrator = GPCalibrator(fit_intercept=False, random_state=0)
    calibrator.fit([2.0, 2.0], [1, 0], sample_weight=[700, 300])
    lower, upper = calibrator.predict_interval([2.0], level=0.9, n_draws=4000)
    reach = 1.645 * np.sqrt(0.7 * 0.3 / 1000)
    np.testing.assert_allclose([lower[0, 1], upper[0, 1]], [0.7 - reach, 0.7 + reach], atol=0.004)


@both
def test_log_probabilities_far_below_zero(kind):
    # As in naive Bayes, the reported evidence grows much faster than the true one.
    rng = np.random.default_rng(0)
    true_margins = rng.normal(0, 2.5, 4000)
    y = rng.random(4000) < expit(true_margins)
    scores = log_softmax(np.outer(np.sinh(true_margins), [0, 1]), axis=1).clip(min=-700)
    losses = [
        log_loss(y[2000:], each.fit(scores[:2000], y[:2000]).predict_proba(scores[2000:]))
        for each in (kind(random_state=0), TemperatureScaling())
    ]
    assert losses[0] < min(losses[1], 1.04 * log_loss(y[2000:], expit(true_margins[2000:])))


@both
def test_a_label_on_a_masked_logit_does_not_spoil_the_other_rows(kind):
    scores, y, truth = make_scores(2000, n_classes=3, random_state=0)
    scores[0, y[0]] = -1e9
    proba = kind(random_state=0).fit(scores, y).predict_proba(scores)
    assert log_loss(y[1:], proba[1:]) < 1.1 * log_loss(y[1:], truth[1:])


@both
def test_prediction_is_the_mean_of_the_default_draws_and_ignores_a_rows_offset(kind):
    scores, y, _ = make_scores(200, n_classes=3, random_state=0)
    calibrator = kind(random_state=0).fit(scores, y)
    proba = calibrator.predict_proba(scores)
    np.testing.assert_allclose(calibrator.sample_proba(scores).mean(axis=0), proba, atol=1e-12)
    shifted = calibrator.predict_proba(scores + np.arange(200)[:, None])
    np.testing.assert_allclose(shifted, proba, atol=1e-6)


@both
@pytest.mark.filterwarnings("ignore::UserWarning")  # Any scores include senseless ones.
@settings(max_examples=12)
@given(
    scores=arrays(float, (6, 3), elements=st.floats(-1e9, 1e9).map(lambda x: round(x, 6))),
    labels=arrays(int, 6, elements=st.integers(0, 2)),
    weight=st.sampled_from([1.0, 1e3, 1e9]),
)
def test_any_scores_give_a_distribution(kind, scores, labels, weight):
    quick = {"max_iter": 50} if kind is GPCalibrator else {}
    calibrator = kind(input_type="logits", random_state=0, **quick)
    calibrator.fit(scores, labels, sample_weight=np.full(6, weight))
    assert_is_distribution(calibrator.predict_proba(np.vstack([scores, -scores])), (12, 3))


def dirichlet_at_one_input(concentration, counts):
    """Each latent value is then the precision-weighted mean of its class's targets."""
    shapes = concentration + np.eye(len(counts))
    variances = np.log(1 / shapes + 1)
    return softmax(np.average(np.log(shapes) - variances / 2, axis=1, weights=counts / variances))


def test_dirichlet_constant_scores_match_the_closed_form():
    counts = np.array([6e5, 3e5, 1e5])
    calibrator = DirichletGPCalibrator(concentration=0.05, random_state=0)
    calibrator.fit([[1.0, 0.0, -1.0]] * 3, [0, 1, 2], sample_weight=counts)
    expected = dirichlet_at_one_input(0.05, counts)
    np.testing.assert_allclose(calibrator.predict_proba([[1, 0, -1]])[0], expected, 1e-3)


@pytest.mark.parametrize("share", [0.7, 0.98])
def test_dirichlet_concentration_reproduces_the_share_at_a_constant_score(share):
    counts = 1e6 * np.array([1 - share, share])
    reduced = np.minimum(counts, 5 * counts.min()) if share > 0.9 else counts
    seen = reduced[1] / reduced.sum()
    expected = brentq(lambda each: dirichlet_at_one_input(each, reduced)[1] - seen, 1e-6, 10)
    calibrator = DirichletGPCalibrator(random_state=0).fit([2.0, 2.0], [0, 1], counts)
    assert calibrator.concentration_ == pytest.approx(expected, rel=0.05)


def test_dirichlet_allocates_no_square_array():
    scores, y, _ = make_scores(20_000, random_state=0)
    tracemalloc.start()
    DirichletGPCalibrator(concentration=0.05).fit(scores, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000**2 / 10


def test_dirichlet_needs_no_jax(monkeypatch):
    def refuse_jax(name, *arguments, load=builtins.__import__, **options):
        if name.startswith("jax"):
            raise ImportError(name)
        return load(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", refuse_jax)
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    for name in list(sys.modules):
        if name.startswith(
            ("calib_bnn._inference.variational.", "calib_bnn._core.jax_maps")
        ):  # Some of these hold JAX already.
            monkeypatch.delitem(sys.modules, name)
    DirichletGPCalibrator().fit([-2, 3], [0, 1]).predict_interval([1])
    with pytest.raises(ImportError, match="jax"):
        GPCalibrator().fit([-2, 3], [0, 1])


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (GPCalibrator, "n_inducing", 1),
        (GPCalibrator, "max_iter", 0),
        (GPCalibrator, "fit_intercept", "yes"),
        (DirichletGPCalibrator, "n_inducing", 2.5),
        (DirichletGPCalibrator, "concentration", 0),
    ],
)
def test_bad_parameters_are_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value}).fit([-2, 3], [0, 1])
