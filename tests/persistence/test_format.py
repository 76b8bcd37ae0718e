"""What a saved calibrator depends on: names and versions, and neither modules nor constants."""

import copy
import dataclasses
import pickle
import pickletools
import re
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import norm

import calib_bnn as cb
from calib_bnn import metrics, regression
from calib_bnn._core.maps import Map
from calib_bnn._records.record import take_out
from calib_bnn.persistence import StorageError
from tests.persistence.fixtures import SAVED, logits, predictions

FORMAT_1 = SAVED.with_name("saved")
X, Y = logits()


def opened(path):
    return cb.load(path) if path.suffix == ".calib" else joblib.load(path)


METHODS = r"calib_bnn\.(bnn|gp|scaling|nonparametric|_inference|_processes|_covariates|_core\.r)"


def test_no_constant_in_the_source_changes_what_a_saved_calibrator_predicts(monkeypatch):
    paths = sorted(SAVED.parent.glob("saved*/*.calib"))
    paths = [path for path in paths if "named" not in path.stem]
    rows = [np.load(path.with_suffix(".npz"))["X"] for path in paths]
    before = [predictions(cb.load(path), new) for path, new in zip(paths, rows, strict=True)]

    changed = set()
    for name, module in list(sys.modules.items()):
        if re.match(METHODS, name):
            for constant, value in list(vars(module).items()):
                if constant.isupper() and type(value) in (int, float, tuple):
                    other = value[1:] if type(value) is tuple else value * 2
                    monkeypatch.setattr(module, constant, other)
                    changed.add(constant)
    assert {"SEGMENT_STARTS", "_COMPRESS_ABOVE", "N_ROW_FEATURES", "MATRIX_CLASSES"} <= changed

    for path, new, expected in zip(paths, rows, before, strict=True):
        for key, found in predictions(cb.load(path), new).items():
            assert_allclose(found, expected[key], atol=1e-6, err_msg=path.name)


def texts_in_pickle(value):
    return {text for _, text, _ in pickletools.genops(pickle.dumps(value)) if isinstance(text, str)}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_new_pickle_names_no_module_that_could_move():
    paths = sorted(SAVED.parent.glob("saved*/*.joblib"))
    assert len(paths) > 300
    for path in paths:
        texts = texts_in_pickle(joblib.load(path))
        assert {text for text in texts if "calib_bnn" in text} == {"calib_bnn"}, path


@pytest.mark.parametrize("module", [metrics, regression])
def test_a_pickled_scorer_keeps_its_options_and_its_request(module):
    name, options = (
        ("ece", {"n_bins": 3}) if module is metrics else ("coverage_error", {"level": 0.5})
    )
    scorer = module.get_scorer(name, **options).set_score_request(sample_weight="w")
    opened = pickle.loads(pickle.dumps(scorer))
    assert (type(opened), repr(opened)) == (type(scorer), repr(scorer))
    assert opened.get_metadata_routing().score.requests == {"sample_weight": "w"}
    assert {text for text in texts_in_pickle(scorer) if "calib_bnn" in text} == {"calib_bnn"}


def test_a_pickle_of_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("calib_bnn._records.state.FORMAT_VERSION", 99)
        content = pickle.dumps(cb.IdentityCalibrator().fit(X, Y))
    with pytest.raises(StorageError, match=r"format version 99.*Upgrade"):
        pickle.loads(content)


@pytest.mark.parametrize("suffix", [".calib", ".joblib"])
def test_a_migrated_calibrator_is_whole(suffix, tmp_path):
    old = opened(FORMAT_1 / f"BNNCalibratorCV{suffix}")
    assert (old.elbo_curve_.shape, old.betas) == ((50,), (0.5, 1))
    fitted = {"classes_", "best_params_", "best_score_", "cv_results_", "total_weight_"}
    assert fitted <= vars(old).keys()
    assert {name for name in vars(old) if name[0] == "_"} == {"_reader", "_fitted_map"}
    rows = X[:5]
    cb.save(old, tmp_path / "again.calib")
    assert_array_equal(
        cb.load(tmp_path / "again.calib").predict_proba(rows), old.predict_proba(rows)
    )

    bnn = opened(FORMAT_1 / f"BNNCalibrator{suffix}")
    draws = np.load(FORMAT_1 / "BNNCalibrator.npz")["draws"]
    assert_allclose(bnn.set_params(mc_samples=4).predict_proba(rows), draws.mean(axis=0))
    assert opened(FORMAT_1 / f"BBQCalibrator{suffix}").maps_[0].weights.sum() == pytest.approx(1)


def test_an_unfitted_pickle_of_format_1_stays_unfitted():
    # Its state is the parameters alone, with no version.
    content = b"ccalib_bnn.scaling._identity\nIdentityCalibrator\n)\x81(dVsmoothing\nI01\nsb."
    calibrator = pickle.loads(content)
    assert calibrator.smoothing is True
    assert calibrator.fit(X, Y).predict_proba(X).shape == X.shape


@pytest.mark.parametrize("name", ["BNNCalibrator", "BNNCalibratorCV", "AutoCalibrator"])
def test_a_file_saved_for_an_absent_device_loads(name, tmp_path):
    def place(calibrator, device):
        inner = getattr(calibrator, "calibrators_", {}).get("BNNCalibrator")
        (inner or getattr(calibrator, "calibrator", calibrator)).set_params(device=device)
        return calibrator

    calibrator = cb.load(FORMAT_1 / f"{name}.calib")
    if name == "AutoCalibrator":
        calibrator.set_params(candidates=calibrator.candidates[1:]).fit(X, Y)
    expected = calibrator.predict_proba(X)
    cb.save(place(calibrator, "gpu:99"), tmp_path / "model.calib")
    loaded = cb.load(tmp_path / "model.calib")
    with pytest.raises(ValueError, match="gpu:99"):
        loaded.predict_proba(X)
    assert_array_equal(place(loaded, "cpu").predict_proba(X), expected)


def test_the_attributes_that_users_set_by_hand_still_act():
    temperature, vector = (
        kind(smoothing=False).fit(X, Y) for kind in (cb.TemperatureScaling, cb.VectorScaling)
    )
    temperature.temperature_, vector.coef_[:], vector.intercept_ = 2.0, 0.5, [0, 0, 0]
    for calibrator in (temperature, vector):
        assert_allclose(calibrator.predict_proba(X), softmax(X / 2, axis=1))


class Halved(cb.TemperatureScaling):
    def predict_proba(self, X):
        return super().predict_proba(X * self._scale)


def test_a_subclass_of_format_1_keeps_private_attributes_of_its_own():
    fitted = cb.TemperatureScaling().fit(X, Y)
    state = {name: value for name, value in vars(fitted).items() if name != "_fitted_map"}
    halved = Halved.__new__(Halved)
    halved.__setstate__(state | {"_is_fitted": True, "_is_bayesian": False, "_scale": 0.5})
    assert_allclose(halved.predict_proba(X), fitted.predict_proba(X / 2))


def test_results_that_were_pickled_in_format_1_open():
    shape = pickle.loads(b"ccalib_bnn.regression._distribution\nNormalShape\n(F2.0\nt\x81.")
    assert shape.cdf(np.array(2.0)) == pytest.approx(norm.cdf(1))
    assert pickle.loads(b"ccalib_bnn._posterior\nUncertainty\n(I3\nI2\nI1\nt\x81.").epistemic == 1


def test_a_map_cannot_be_changed():
    calibrator = cb.MatrixScaling(posterior="laplace").fit(X, Y)
    for fitted in (calibrator._fitted_map, copy.deepcopy(calibrator)._fitted_map):
        with pytest.raises(dataclasses.FrozenInstanceError):
            fitted.n_draws = 1
        assert take_out(fitted, np.ndarray, lambda array: array.flags.writeable)[1] == [False] * 3


def test_a_name_of_ours_cannot_be_taken():
    with pytest.raises(TypeError, match="already named 'softmax'"):

        class Mine(Map, name="softmax"):
            pass
