import os
import subprocess
import sys
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax
from sklearn.metrics import log_loss

from calib_bnn import BNNCalibrator, TemperatureScaling, save
from calib_bnn._core.maps import Map, MeanOfDraws, Posterior
from calib_bnn._core.rows import CalibrationSet
from calib_bnn.bnn import _posterior
from calib_bnn.bnn._draw_count import draws_by_validation
from calib_bnn.exceptions import DivergenceError, NoEffectWarning
from calib_bnn.metrics import maximum_mean_calibration_error
from tests.bnn.test_inference import x64
from tests.common import assert_is_distribution, overconfident

LOGITS, LABELS, _ = overconfident(2000)
NEW_LOGITS, NEW_LABELS, NEW_TRUTH = overconfident(2000, seed=1)


def fit(**params):
    return BNNCalibrator(**{"random_state": 0} | params).fit(LOGITS, LABELS)


fitted = cache(fit)


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_iter": 700},
        {"preserve_accuracy": True},
        {"sampling": "local", "loss": "brier", "hidden_layer_sizes": (8, 8)},
        {"hidden_layer_sizes": (), "prior_scale": 0.1, "mc_samples_train": 3, "batch_size": 50},
        {"architecture": "mlp"},
    ],
)
def test_it_recovers_the_true_probabilities(params):
    error = np.abs(fitted(**params).predict_proba(NEW_LOGITS) - NEW_TRUTH).mean()
    assert error < np.abs(softmax(NEW_LOGITS, axis=1) - NEW_TRUTH).mean() / 3


def test_it_learns_what_a_temperature_cannot():
    def distort(logits):
        return np.sinh(logits / 3) * [1, 3, 0.5]

    network = BNNCalibrator(random_state=0).fit(distort(LOGITS), LABELS)
    temperature = TemperatureScaling().fit(distort(LOGITS), LABELS)
    best = log_loss(NEW_LABELS, NEW_TRUTH)
    excess = [
        log_loss(NEW_LABELS, model.predict_proba(distort(NEW_LOGITS))) - best
        for model in (network, temperature)
    ]
    assert excess[0] < excess[1] / 2


def test_the_published_recipe_underfits_as_its_prior_dictates():
    published = {"kl_scale": "none", "beta": 0.1, "sampling": "weights", "smoothing": False}
    calibrator = fit(architecture="mlp", mc_samples_train=30, max_iter=500, **published)
    loss = log_loss(NEW_LABELS, calibrator.predict_proba(NEW_LOGITS))
    assert log_loss(NEW_LABELS, fitted(architecture="mlp").predict_proba(NEW_LOGITS)) < loss


@given(arrays(float, (20, 3), elements=st.integers(-(10**6), 10**6).map(lambda n: n / 1000)))
def test_preserve_accuracy_keeps_the_top_class_of_any_row(logits):
    calibrator = fitted(preserve_accuracy=True)
    assert_is_distribution(calibrator.predict_proba(logits), logits.shape)
    np.testing.assert_array_equal(calibrator.predict(logits), logits.argmax(axis=1))


@given(arrays(float, (5, 3), elements=st.floats(-1e30, 1e30)))
def test_any_finite_logits_give_a_distribution(logits):
    assert_is_distribution(fitted().predict_proba(logits), logits.shape)


def test_one_network_predicts_the_mean_of_its_first_draws_and_their_number_can_change():
    calibrator = fit(max_iter=100)
    draws = calibrator.sample_proba(NEW_LOGITS, n_draws=40)
    np.testing.assert_allclose(calibrator.predict_proba(NEW_LOGITS), draws[:32].mean(0), 2e-6)
    assert calibrator.set_params(mc_samples=5).mc_samples_ == 5
    np.testing.assert_allclose(calibrator.predict_proba(NEW_LOGITS), draws[:5].mean(0), 2e-6)


def test_draws_do_not_depend_on_how_they_are_grouped(monkeypatch):
    expected = fitted(max_iter=700).sample_proba(NEW_LOGITS, 9)
    monkeypatch.setattr(_posterior, "_GROUP_WEIGHTS", 2000)
    monkeypatch.setattr(_posterior, "_KEPT_WEIGHTS", 0)
    np.testing.assert_allclose(
        fitted(max_iter=700).sample_proba(NEW_LOGITS, 9), expected, atol=1e-6
    )


class KnownDraws(Posterior):
    """Whatever the row, the draws give the second class these probabilities in turn."""

    proba: np.ndarray

    def draws(self, n_draws):
        return Repeated(np.resize(self.proba, n_draws))


class Repeated(Map):
    proba: np.ndarray

    def apply(self, xp, logits):
        return np.repeat(np.transpose([1 - self.proba, self.proba])[:, None], len(logits), axis=1)


@pytest.mark.parametrize(
    ("draws", "expected"),
    [([0.5], 2), ([0.8] * 4 + [0.2] * 4, 8), ([0.9] * 2 + [0.5] * 254, 64)],
)
def test_the_draws_stop_where_their_mean_is_as_good_as_the_truth(draws, expected):
    # Half the labels are 1, so a mean of 0.5 + e costs 2 e² more than ln 2. In the last case
    # e = 0.8 / M, which costs 0.18% at M = 32 and 0.05% at M = 64.
    validation = CalibrationSet(np.zeros((2, 2)), np.array([0, 1]), np.ones(2))
    assert draws_by_validation(MeanOfDraws(KnownDraws(np.array(draws)), 2), validation) == expected


def test_the_validation_rows_choose_the_draws():
    calibrator = BNNCalibrator(architecture="mlp", mc_samples="auto", random_state=0)
    pair = calibrator.fit(LOGITS[:60], LABELS[:60]).sample_proba(NEW_LOGITS, 2).mean(axis=0)
    assert calibrator.mc_samples_ > 2
    # Labels that were generated by the first two draws are best predicted by just those.
    labels = (np.log(pair) + np.random.default_rng(0).gumbel(size=pair.shape)).argmax(axis=1)
    assert calibrator.fit(LOGITS[:60], LABELS[:60], X_val=NEW_LOGITS, y_val=labels).mc_samples_ == 2


def test_auto_draws_grow_with_the_width_of_the_posterior():
    wide = BNNCalibrator(architecture="mlp", mc_samples="auto", random_state=0)
    assert wide.fit(LOGITS[:60], LABELS[:60]).mc_samples_ > fit(mc_samples="auto").mc_samples_


def test_the_mmce_term_lowers_the_mmce():
    # A strong prior leaves the plain network under-confident, unless the term pulls it back.
    errors = [
        maximum_mean_calibration_error(
            LABELS, fit(architecture="mlp", beta=30, mmce_weight=weight).predict_proba(LOGITS)
        )
        for weight in (0, 5)
    ]
    assert errors[1] < errors[0] / 2


def test_the_elbo_rises_and_the_bar_counts_the_steps(capsys):
    calibrator = fit(architecture="mlp", max_iter=333, verbose=True)
    assert calibrator.elbo_curve_.shape == (333,)
    assert calibrator.elbo_curve_[-30:].mean() > calibrator.elbo_curve_[:30].mean()
    assert "333/333" in capsys.readouterr().err


def test_divergence_is_an_error():
    with pytest.raises(DivergenceError, match="Lower learning_rate"):
        fit(learning_rate=1e6)


def test_seeds_differ():
    assert np.any(fit(random_state=1).predict_proba(LOGITS) != fitted().predict_proba(LOGITS))


@pytest.mark.parametrize(
    "params",
    [
        {"architecture": "cnn"},
        {"beta": -1},
        {"beta": np.nan},
        {"device": "tpu0"},
        {"device": "cpu:99"},
        {"hidden_layer_sizes": (8, 0)},
        {"hidden_layer_sizes": "wide"},
        {"kl_warmup": 2},
        {"max_iter": 1.5},
        {"mc_samples": 0},
        {"prior_scale": 0},
        {"preserve_accuracy": True, "architecture": "mlp"},
    ],
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        fit(**params)


def test_settings_without_effect_draw_a_warning():
    with pytest.warns(NoEffectWarning, match="kl_warmup"):
        fit(beta=0, kl_warmup=0.5, max_iter=1)
    with pytest.warns(NoEffectWarning, match="X_val"):
        BNNCalibrator(max_iter=1).fit(LOGITS, LABELS, X_val=LOGITS, y_val=LABELS)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a machine without a GPU")
def test_an_absent_gpu_is_an_error_that_says_how_to_install_it():
    with pytest.raises(ValueError, match=r'pip install "jax\[cuda13\]"'):
        fit(device="gpu")


def test_jax_in_64_bit_mode_gives_the_same_fit():
    with x64():
        proba = fit(max_iter=100).predict_proba(LOGITS)
    np.testing.assert_allclose(proba, fit(max_iter=100).predict_proba(LOGITS), atol=1e-3)


@pytest.mark.parametrize("architecture", ["structured", "mlp"])
def test_jax_and_numpy_predict_alike(architecture):
    calibrator = fit(architecture=architecture, max_iter=100)
    expected = calibrator.predict_proba(NEW_LOGITS)
    proba = calibrator.set_params(device="cpu:0").predict_proba(NEW_LOGITS)
    assert_is_distribution(proba, expected.shape)
    np.testing.assert_allclose(proba, expected, atol=1e-6)
    on_device = calibrator.sample_proba(NEW_LOGITS, 3)
    on_host = calibrator.set_params(device="cpu").sample_proba(NEW_LOGITS, 3)
    np.testing.assert_allclose(on_device, on_host, atol=1e-6)


def test_three_devices_match_one():
    run_python(
        """if True:
        import jax, numpy as np
        from calib_bnn import BNNCalibrator
        rng = np.random.default_rng(0)
        X = rng.normal(0, 4, (1000, 3))
        y = (X / 2 + rng.gumbel(size=X.shape)).argmax(axis=1)
        assert jax.device_count("cpu") == 3
        one, all = (
            BNNCalibrator(device=device, max_iter=100, random_state=0).fit(X, y)
            for device in ("cpu", "cpu:all")
        )
        np.testing.assert_allclose(all.elbo_curve_, one.elbo_curve_, atol=1e-4)
        np.testing.assert_allclose(all.predict_proba(X), one.predict_proba(X), atol=1e-4)
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=3",
    )


def test_serving_and_the_classical_maps_leave_jax_unimported(tmp_path):
    save(trained := fitted(max_iter=700), tmp_path / "bnn.calib")
    expected = trained.predict_proba([[1.0, 0.0, 2.0]]).tolist()
    run_python(
        f"""if True:
        import sys, calib_bnn, calib_bnn.export
        calibrator = calib_bnn.load({str(tmp_path / "bnn.calib")!r})
        assert calibrator.predict_proba([[1.0, 0.0, 2.0]]).tolist() == {expected}
        calibrator.predict_interval([[1.0, 0.0, 2.0]])
        calib_bnn.TemperatureScaling().fit([-2, 1, 3], [0, 0, 1])
        assert not {{"jax", "optax", "matplotlib", "torch", "onnx"}} & set(sys.modules)
        """
    )
