"""The table of a curve, JAX and threads all give what a network's one definition gives."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from threadpoolctl import threadpool_info, threadpool_limits

from calib_bnn import TemperatureScaling, save
from calib_bnn._core import jax_maps, serving
from calib_bnn._core.estimator import whole_map
from calib_bnn._devices.threads import map_blocks, using_cores
from calib_bnn._records.record import holds
from calib_bnn.bnn._table import _Table
from tests.bnn.test_prior import bnn
from tests.common import events, overconfident

SCORES, EVENTS = events(1500)
FORMS = {
    "log-odds": lambda scores: scores[:, None],
    "tiny margins": lambda scores: 1e-6 * scores[:, None],
    "a probability": lambda scores: expit(scores[:, None]),
    "two probabilities": lambda scores: expit(np.outer(scores, [-1, 1])),
    "two logits": lambda scores: np.c_[np.cos(scores), np.cos(scores) + scores],
}


def by_definition(model, X):
    return whole_map(model, on_host=True).prepared().apply(np, X)


@cache
def fitted(n_classes, **params):
    return bnn(**params).fit(*overconfident(1000, n_classes)[:2])


@pytest.mark.parametrize("params", [{}, {"monotone": True}, {"max_iter": 100}], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_a_curve_s_table_is_within_a_millionth_everywhere(form, params):
    model = bnn(**params).fit(FORMS[form](SCORES), EVENTS)
    X = FORMS[form](np.r_[events(20_000, seed=1)[0], np.sinh(np.linspace(-12, 12, 5001))])
    reads_level = form == "two logits" and "monotone" not in params
    assert holds(model._serve(model._current_map()), _Table) != reads_level
    np.testing.assert_allclose(model._predict_rows(X), by_definition(model, X), atol=1e-6)


@pytest.mark.parametrize("params", [{}, {"max_iter": 100}], ids=str)
@pytest.mark.parametrize("n_classes", [3, 60])
def test_jax_predicts_large_batches_as_numpy_does(n_classes, params, monkeypatch):
    model, X = fitted(n_classes, **params), overconfident(40_000 // n_classes, n_classes, seed=1)[0]
    calls, run = [], jax_maps.run_compiled
    monkeypatch.setattr(jax_maps, "run_compiled", lambda *parts: calls.append(1) or run(*parts))
    model.predict_proba(X[:100])
    assert not calls
    np.testing.assert_allclose(model.predict_proba(X), by_definition(model, X), atol=1e-6)
    assert calls


def test_a_loaded_model_predicts_large_batches_with_jax_absent(tmp_path):
    save(model := fitted(3), tmp_path / "m.calib")
    np.save(tmp_path / "X.npy", X := overconfident(20_000, seed=1)[0])
    script = """if True:
        import sys
        sys.modules["jax"] = sys.modules["optax"] = None
        import calib_bnn, numpy as np
        np.save("proba.npy", calib_bnn.load("m.calib").predict_proba(np.load("X.npy")))
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "proba.npy"), model.predict_proba(X), atol=1e-6)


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


def test_an_unhashable_subclass_predicts_and_what_was_prepared_goes_with_it():
    class Comparable(TemperatureScaling):
        def __eq__(self, other):
            return self.get_params() == other.get_params()

    model, expected = Comparable().fit(SCORES, EVENTS), TemperatureScaling().fit(SCORES, EVENTS)
    np.testing.assert_array_equal(model.predict_proba(SCORES), expected.predict_proba(SCORES))
    assert (key := id(model)) in serving._PREPARED
    del model
    assert key not in serving._PREPARED


def test_a_thread_that_outlives_the_main_one_can_fit_and_predict():
    script = """if True:
        import threading
        from calib_bnn import BNNCalibrator
        from calib_bnn.datasets import make_scores

        def work():
            threading.main_thread().join()
            X, y, _ = make_scores(10_000, n_classes=10, random_state=0)
            print(round(BNNCalibrator().fit(X[:200], y[:200]).predict_proba(X).sum()))

        threading.Thread(target=work).start()
    """
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | threads)
    assert output.strip() == b"10000"


def test_threads_change_neither_a_fit_nor_a_prediction_nor_the_limits_of_blas():
    X, y, _ = overconfident(12_000, 12)
    with threadpool_limits(1):
        expected = bnn().fit(X, y).predict_proba(X)
    with threadpool_limits(2):
        limits, model = threadpool_info(), bnn().fit(X, y)
        with ThreadPoolExecutor(3) as callers:
            for proba in callers.map(model.predict_proba, [X] * 3):
                np.testing.assert_allclose(proba, expected, atol=1e-6)
        assert threadpool_info() == limits


def test_blocks_come_back_in_order_and_so_does_an_error():
    with threadpool_limits(2), using_cores():
        nested = map_blocks(lambda n: sum(map_blocks(abs, range(n))), range(40))
        assert list(nested) == [n * (n - 1) // 2 for n in range(40)]
        with pytest.raises(ZeroDivisionError):
            list(map_blocks(lambda n: 1 / (n - 20), range(40)))
