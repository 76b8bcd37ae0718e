"""What every non-parametric calibrator must do where the truth is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from calib_bnn import BayesianIsotonicCalibrator, SplineCalibrator, nonparametric
from calib_bnn.datasets import make_scores, true_probabilities
from tests.nonparametric.problems import positive

ALL = [getattr(nonparametric, name) for name in nonparametric.__all__]
FREE = [method for method in ALL if not any(w in method.__name__ for w in ("Isotonic", "Venn"))]


def fit(method, n_rows, seed=0, **problem):
    return method().fit(*make_scores(n_rows, random_state=seed, **problem)[:2])


def distance(method, n_rows, **problem):
    scores, _, truth = make_scores(2000, random_state=99, **problem)
    return np.abs(fit(method, n_rows, **problem).predict_proba(scores) - truth).sum(1).mean() / 2


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize(
    ("n_classes", "distortion"), [(2, "overconfident"), (2, "shifted"), (3, "underconfident")]
)
def test_distance_to_the_truth_falls(method, n_classes, distortion):
    few, many = (
        distance(method, n, n_classes=n_classes, distortion=distortion) for n in (300, 30_000)
    )
    assert many < min(0.6 * few, 0.025)


@pytest.mark.parametrize("method", FREE)
def test_non_monotone_distortion_is_recovered(method):
    margins = np.array([-2, -0.55, 0.55, 2])
    truth = true_probabilities(margins, distortion="non_monotone")
    model = fit(method, 30_000, distortion="non_monotone")
    assert_allclose(model.predict_proba(np.outer(margins, [0, 1])), truth, atol=0.07)


@pytest.mark.parametrize("method", [BayesianIsotonicCalibrator, SplineCalibrator])
def test_intervals_of_the_continuous_maps_cover_the_truth(method):
    scores, _, truth = make_scores(500, random_state=99)
    coverage = []
    for seed in range(8):
        model = method(random_state=0).fit(*make_scores(1000, random_state=seed)[:2])
        lower, upper = model.predict_interval(scores, level=0.9)
        coverage.append(np.mean((lower <= truth) & (truth <= upper)))
    assert 0.75 < np.mean(coverage) < 0.99


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_scale_of_the_margins_does_not_matter(method, scale):
    scores, y, _ = make_scores(600, random_state=0)
    margins, new = np.split(scores[:, 1] - scores[:, 0], [400])
    expected = positive(method().fit(margins, y[:400]), new)
    assert_allclose(positive(method().fit(margins * scale, y[:400]), new * scale), expected, 1e-6)


@pytest.mark.parametrize("method", ALL)
def test_log_odds_near_700_keep_their_order(method):
    rng = np.random.default_rng(0)
    margins = np.concatenate([rng.uniform(-740, -700, 2000), rng.uniform(700, 740, 2000)])
    model = method().fit(
        margins, rng.random(4000) < np.linspace(0, 1, 4000)[margins.argsort().argsort()]
    )
    assert_allclose(positive(model, [-730, -710, 710, 730]), [0.125, 0.375, 0.625, 0.875], atol=0.1)


@pytest.mark.parametrize("method", ALL)
def test_weights_are_repeats(method):
    scores, y, _ = make_scores(150, random_state=0)
    counts = np.random.default_rng(0).integers(0, 4, 150)
    weighted = method().fit(scores[::-1], y[::-1], counts[::-1])
    repeated = method().fit(scores.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict_proba(scores), repeated.predict_proba(scores), rtol=1e-7)
