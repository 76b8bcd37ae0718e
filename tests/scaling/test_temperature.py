import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning

from calib_bnn import TemperatureScaling


def overconfident(n_rows, n_classes, temperature=2.5, seed=0):
    rng = np.random.default_rng(seed)
    truth = 2 * rng.normal(size=(n_rows, n_classes))
    return truth * temperature, (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)


@pytest.mark.parametrize(("n_rows", "n_classes"), [(300, 2), (500, 7), (5000, 60)])
def test_matches_a_scalar_search(n_rows, n_classes):
    logits, y = overconfident(n_rows, n_classes)
    best = minimize_scalar(
        lambda t: -log_softmax(logits / t, axis=1)[np.arange(n_rows), y].mean(),
        bounds=(0.5, 10),
        options={"xatol": 1e-9},
    )
    model = TemperatureScaling(smoothing=False).fit(logits, y)
    assert model.temperature_ == pytest.approx(best.x, rel=1e-5)
    np.testing.assert_allclose(model.predict_proba(logits), softmax(logits / best.x, 1), atol=1e-5)


def test_recovers_the_true_temperature():
    model = TemperatureScaling().fit(*overconfident(20_000, 5))
    assert model.temperature_ == pytest.approx(2.5, rel=0.03)


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        TemperatureScaling(max_iter=1).fit(*overconfident(200, 3))


def test_posterior_matches_the_closed_form():
    # The log-odds 3 / T of 800 successes in 1,000 have the variance 1 / (n p (1 - p)).
    model = TemperatureScaling(posterior="laplace", smoothing=False, random_state=0)
    model.fit([3.0, 3.0], [1, 0], sample_weight=[800, 200])
    draws = model.sample_proba([3.0], n_draws=2000)[:, 0]
    log_odds = np.log(draws[:, 1] / draws[:, 0])
    assert log_odds.mean() == pytest.approx(np.log(4), abs=1e-3)
    assert log_odds.std() == pytest.approx(160**-0.5, rel=0.01)


def test_masked_logits_do_not_move_the_temperature():
    logits, y = overconfident(500, 2)
    masked = np.vstack([logits, np.tile([0.0, -1e9], (100, 1))])
    labels = np.concatenate([y, [0] * 100])
    expected = TemperatureScaling().fit(logits, y).temperature_
    assert TemperatureScaling().fit(masked, labels).temperature_ == pytest.approx(
        expected, rel=1e-3
    )


def test_draws_need_a_fitted_posterior():
    model = TemperatureScaling().fit(*overconfident(50, 3))
    assert not hasattr(model, "sample_proba")
    assert not hasattr(model.set_params(posterior="laplace"), "sample_proba")
    assert hasattr(model.fit(*overconfident(50, 3)), "sample_proba")
