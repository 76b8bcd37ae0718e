"""The table of a curve, JAX and threads all give what a network's one definition gives."""

import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from threadpoolctl import threadpool_info, threadpool_limits

from calib_bnn import TemperatureScaling, save
from tests.bnn.common import bnn, fitted, run_python, unoptimised
from tests.common import events, overconfident
from tests.export.common import through_torch

SCORES, EVENTS = events(1500)
FORMS = {
    "log-odds": lambda scores: scores[:, None],
    "tiny margins": lambda scores: 1e-6 * scores[:, None],
    "a probability": lambda scores: expit(scores[:, None]),
    "two probabilities": lambda scores: expit(np.outer(scores, [-1, 1])),
    "two logits": lambda scores: np.c_[np.cos(scores), np.cos(scores) + scores],
}


def by_definition(model, X):
    """An export has neither a table nor a compiled program."""
    return through_torch(model)(X)


@pytest.mark.parametrize("params", [{}, {"monotone": True}, {"max_iter": 100}], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_a_curve_s_table_is_within_a_millionth_everywhere(form, params):
    model = bnn(mc_samples=8, **params).fit(FORMS[form](SCORES), EVENTS)
    X = FORMS[form](np.r_[events(20_000, seed=1)[0], np.sinh(np.linspace(-12, 12, 5001))])
    error = np.abs(model.predict_proba(X) - by_definition(model, X)).max()
    assert error < 1e-6
    has_table = form != "two logits" or "monotone" in params  # Otherwise the level counts too.
    some = np.abs(
        model.predict_proba(X[:9000]) - by_definition(model, X[:9000])
    )  # Too few for JAX.
    assert (some.max() > 1e-11) == has_table


@pytest.mark.parametrize("params", [{}, {"max_iter": 100}], ids=str)
@pytest.mark.parametrize("n_classes", [3, 60])
def test_jax_predicts_large_batches_as_numpy_does(n_classes, params, jax_calls):
    model = fitted(n_classes, **params)
    X = overconfident(33_000 // n_classes, n_classes, seed=1)[0]
    model.predict_proba(X[:100])
    assert not jax_calls
    with unoptimised():
        np.testing.assert_allclose(model.predict_proba(X), by_definition(model, X), atol=1e-6)
    assert jax_calls


def awkward(form, n_rows, seed):
    logits, labels, _ = overconfident(n_rows, seed=seed)
    is_low = logits < logits.max(axis=1, keepdims=True) - 6
    is_low[np.arange(n_rows), labels] = False
    if form == "masks":
        return np.where(is_low, -np.inf, logits), labels
    if form == "far from zero":
        return logits + 1e7, labels
    if form == "huge":
        return logits * 10.0 ** (seed * (np.arange(n_rows)[:, None] % 25)), labels
    if form == "ties and zeros":
        return np.rint(softmax(logits, axis=1) * 10).astype(np.int8), labels
    if form == "denormal":
        return softmax(12 * logits, axis=1).astype(np.float32), labels
    return np.c_[logits, np.arange(n_rows) % 3], labels


@pytest.mark.parametrize(
    ("form", "params"),
    [
        ("masks", {"classes": [2, 0, 1]}),
        ("far from zero", {}),
        ("huge", {"smoothing": False}),
        ("ties and zeros", {"input_type": "logits"}),
        ("denormal", {"smoothing": False}),
        ("covariate", {"covariates": [3]}),
    ],
)
def test_jax_predicts_awkward_scores_as_numpy_does(form, params, jax_calls, no_networks):
    X, labels = awkward(form, 500, 0)
    model = bnn(mc_samples=4, **params).fit(X, np.take(params.get("classes", range(3)), labels))
    X = awkward(form, 11_000, 1)[0]
    proba = model.predict_proba(X)  # Optimised, since that changes how it rounds.
    assert jax_calls
    expected = model.set_params(device="cpu").predict_proba(X)
    np.testing.assert_allclose(proba, expected, atol=2e-6)
    is_masked = np.isneginf(X[:, np.argsort(params.get("classes", range(3)))])
    np.testing.assert_array_equal(proba == 0, is_masked)


def test_a_bad_row_of_a_large_batch_is_refused_by_its_number():
    X = overconfident(33_000 // 3, seed=1)[0]
    X[10_500, 1] = np.nan
    with unoptimised(), pytest.raises(ValueError, match="NaN, first in row 10500"):
        fitted().predict_proba(X)


def test_serving_needs_neither_jax_nor_the_shipped_prior(tmp_path):
    models, X = [fitted(), fitted(max_iter=100)], overconfident(11_000, seed=1)[0]
    np.save(tmp_path / "X.npy", X)
    for index, model in enumerate(models):
        save(model, tmp_path / f"{index}.calib")
    script = """if True:
        import os, sys
        opened = []
        sys.addaudithook(lambda event, details: event == "open" and opened.append(details[0]))
        import calib_bnn, calib_bnn.export, numpy as np

        os.chdir(sys.argv[1])
        models, X = [calib_bnn.load(f"{index}.calib") for index in (0, 1)], np.load("X.npy")
        np.save("few.npy", [model.predict_proba(X[:5]) for model in models])
        models[1].predict_interval(X[:5])
        calib_bnn.TemperatureScaling().fit([-2, 1, 3], [0, 0, 1])
        assert not {"jax", "optax", "matplotlib", "torch", "onnx"} & set(sys.modules)
        sys.modules["jax"] = sys.modules["optax"] = None
        np.save("many.npy", models[0].predict_proba(X))
        assert "X.npy" in opened and not [path for path in opened if "prior.npz" in str(path)]
    """
    run_python("-c", script, tmp_path)
    few, many = (np.load(tmp_path / f"{name}.npy") for name in ("few", "many"))
    np.testing.assert_array_equal(few, [model.predict_proba(X[:5]) for model in models])
    np.testing.assert_allclose(many, models[0].predict_proba(X), atol=1e-6)


def test_a_row_of_two_zeros_is_not_taken_for_two_halves():
    model = bnn(architecture="mlp", max_iter=100).fit(FORMS["two probabilities"](SCORES), EVENTS)
    expected = by_definition(model, X := np.array([[0, 0], [0.5, 0.5]]))
    assert np.abs(np.diff(expected, axis=0)).min() > 1e-3
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("params", [{}, {"max_iter": 100}], ids=str)
@given(st.sampled_from([2, 3, 60]), st.integers(0, 150), st.integers(1, 150))
def test_a_row_s_result_does_not_depend_on_the_others(params, n_classes, start, count):
    model, X = fitted(n_classes, **params), overconfident(300, n_classes, seed=1)[0]
    rows = slice(start, start + count)
    np.testing.assert_allclose(model.predict_proba(X[rows]), model.predict_proba(X)[rows], 1e-12)


@pytest.mark.parametrize("change", [{"mc_samples": 3}, {"smoothing": False}])
def test_what_is_prepared_follows_the_parameters_and_stays_out_of_a_pickle(change):
    model, X = bnn().fit(SCORES, EVENTS), SCORES[:, None]
    saved, before = pickle.dumps(model), model.predict_proba(X)
    assert pickle.dumps(model) == saved
    after = model.set_params(**change).predict_proba(X)
    assert np.abs(after - before).max() > 1e-5
    np.testing.assert_allclose(after, by_definition(model, X), atol=1e-6)
    model.fit(SCORES / 2, EVENTS)
    np.testing.assert_allclose(model.predict_proba(X), by_definition(model, X), atol=1e-6)


def test_an_unhashable_subclass_predicts_and_is_not_kept_alive():
    class Comparable(TemperatureScaling):
        def __eq__(self, other):
            return self.get_params() == other.get_params()

    model, expected = Comparable().fit(SCORES, EVENTS), TemperatureScaling().fit(SCORES, EVENTS)
    np.testing.assert_array_equal(model.predict_proba(SCORES), expected.predict_proba(SCORES))
    reference = weakref.ref(model)
    del model
    assert reference() is None


def test_a_thread_that_outlives_the_main_one_can_fit_and_predict():
    script = """if True:
        import threading
        from calib_bnn import BNNCalibrator
        from calib_bnn.datasets import make_scores

        def work():
            threading.main_thread().join()
            X, y, _ = make_scores(30_000, n_classes=3, random_state=0)
            model = BNNCalibrator(mc_samples=4, random_state=0).fit(X[:200], y[:200])
            print(round(model.predict_proba(X).sum()))

        threading.Thread(target=work).start()
    """
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    assert run_python("-c", script, **threads).strip() == "30000"


def test_threads_change_neither_a_fit_nor_a_prediction_nor_the_limits_of_blas(no_networks):
    X, y, _ = overconfident(12_000, 12)  # Three blocks of a prediction.
    with threadpool_limits(1):
        expected = bnn(mc_samples=4).fit(X[:2000], y[:2000]).predict_proba(X)
    with threadpool_limits(2):
        limits, model = threadpool_info(), bnn(mc_samples=4).fit(X[:2000], y[:2000])
        with ThreadPoolExecutor(3) as callers:
            for proba in callers.map(model.predict_proba, [X] * 3):
                np.testing.assert_allclose(proba, expected, atol=1e-6)
        assert threadpool_info() == limits
