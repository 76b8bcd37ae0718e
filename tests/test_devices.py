"""What the code assumes of JAX and Dask."""

import os

import dask.array as da
import jax
import numpy as np
import pytest
from sklearn.base import clone
from threadpoolctl import ThreadpoolController, threadpool_limits

import calib_bnn as cb
from calib_bnn._core import jax_maps, on_device
from calib_bnn._devices import programs, threads
from calib_bnn.regression import GPBetaCalibrator
from tests.bnn.common import run_python, unoptimised
from tests.common import make, overconfident
from tests.export.common import through_torch

X, Y, _ = overconfident()


def test_a_lazy_prediction_keeps_the_fit_that_it_was_asked_of():
    model = cb.VectorScaling().fit(X, Y)
    expected = model.predict_proba(X)
    proba, labels = (
        method(da.from_array(X, 70)) for method in (model.predict_proba, model.predict)
    )
    model.coef_[:] = 0
    model.set_params(smoothing=False).fit(X[:, :2], np.where(Y == 1, "b", "a"))
    np.testing.assert_allclose(proba.compute(), expected)
    np.testing.assert_array_equal(labels.compute(), expected.argmax(axis=1))


def test_a_lazy_error_counts_rows_from_the_start_of_the_array():
    model, bad = cb.TemperatureScaling().fit(X, Y), X.copy()
    bad[217, 1] = np.nan
    lazy = da.from_array(bad, (70, 2))
    with pytest.raises(ValueError, match="first in row 217"):
        model.predict_proba(lazy).compute()
    with pytest.raises(ValueError, match=r"In chunk 3, counting rows from its start.* row 7"):
        model.predict_proba(lazy[lazy[:, 0] < 1e9]).compute()


@pytest.mark.parametrize("kind", [cb.BNNCalibrator, cb.BNNCalibratorCV])
@unoptimised()
def test_float32_changes_no_class_that_must_be_kept(kind, monkeypatch):
    prefix = "calibrator__" if kind is cb.BNNCalibratorCV else ""
    model = clone(make(kind)).set_params(**{f"{prefix}preserve_accuracy": True}).fit(X, Y)
    close = X.copy()
    close[:, 2] = X[:, :2].max(axis=1) + 1e-12
    assert np.all(through_torch(model)(close).astype(np.float32).argmax(axis=1) == 2)
    for module in jax_maps, on_device:
        monkeypatch.setattr(module, "has_float64", lambda _: False)  # As on a TPU.
    assert np.all(model.set_params(**{f"{prefix}device": "cpu:0"}).predict(close) == 2)


@pytest.mark.parametrize(
    "model",
    [
        cb.GPCalibrator(max_iter=50),
        cb.DirichletGPCalibrator(),
        cb.AutoCalibrator([cb.DirichletGPCalibrator()], cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
@unoptimised()
def test_other_calibrators_take_a_device(model, tmp_path):
    expected = model.set_params(device="cpu:0").fit(X, Y).predict_proba(X)
    cb.save(model.set_params(device="tpu"), tmp_path / "m.calib")
    model = cb.load(tmp_path / "m.calib")
    with pytest.raises(ValueError, match="no TPU"):
        model.predict_proba(X)
    np.testing.assert_allclose(model.set_params(device="auto").predict_proba(X), expected)


def test_a_broken_plug_in_is_reported_in_jax_s_words(monkeypatch):
    def broken(backend=None):
        raise RuntimeError("cuInit failed: driver too old")

    monkeypatch.setattr(jax, "local_devices", broken)
    moments = np.column_stack([X[:, 0], np.ones(300)])
    for model, rows in (
        (cb.BNNCalibrator(max_iter=9), (X, Y)),
        (GPBetaCalibrator(), (moments, X[:, 1])),
    ):
        for device in ("gpu", "auto"):
            with pytest.raises(ValueError, match="driver too old"):
                model.set_params(device=device).fit(*rows)
        with pytest.raises(ValueError, match="JAX_PLATFORMS=cpu") as refusal:
            model.set_params(device="cpu").fit(*rows)
        assert "set_params" not in str(refusal.value)


def test_the_cpu_is_used_beside_a_broken_plug_in():
    script = """if True:
    from jax.extend.backend import register_backend_factory
    from calib_bnn._devices.finding import find_devices

    register_backend_factory("broken", lambda: 1 / 0, priority=400, fail_quietly=False)
    assert [device.platform for device in find_devices("cpu")] == ["cpu"]
    """
    run_python("-c", script)


@pytest.mark.parametrize(("limit", "expected"), [("1", 1), ("3,2", 3), ("0", 7), ("all", 7)])
def test_the_thread_limit_holds_where_no_blas_is_found(limit, expected, monkeypatch):
    monkeypatch.setattr(threads, "_blas", lambda: ThreadpoolController().select(user_api=[]))
    monkeypatch.setattr(threads, "cpu_count", lambda: 7)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert threads._allowed_threads() == expected


def test_auto_predicts_with_numpy_where_jax_has_no_platform_left(monkeypatch):
    def no_platform(backend=None):
        raise AssertionError

    model = cb.BNNCalibrator(device="cpu", random_state=0).fit(X, Y)
    expected = model.predict_proba(X)
    monkeypatch.setattr(jax, "local_devices", no_platform)
    np.testing.assert_array_equal(model.set_params(device="auto").predict_proba(X), expected)


def test_on_three_devices():
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=3"
    options = "-q", "-p", "no:cacheprovider"
    run_python("-m", "pytest", *options, "tests/bnn/on_three_devices.py", XLA_FLAGS=flags)


@unoptimised()
def test_only_the_latest_programs_are_kept():
    traced = []

    def scaled(factor, values):
        traced.append((factor, len(values)))
        return factor * values

    work = [(2, 1), *((3, size) for size in range(1, programs.KEPT_PROGRAMS + 1))]
    for factor, size in [*work, work[-1], work[0]]:
        assert programs.run_compiled(scaled, factor, np.ones(size)).sum() == factor * size
    assert traced == [*work, work[0]]


def test_blocks_come_back_in_order_and_so_does_an_error():
    with threadpool_limits(2), threads.using_cores():
        nested = threads.map_blocks(lambda n: sum(threads.map_blocks(abs, range(n))), range(40))
        assert list(nested) == [n * (n - 1) // 2 for n in range(40)]
        with pytest.raises(ZeroDivisionError):
            list(threads.map_blocks(lambda n: 1 / (n - 20), range(40)))
