"""JAX fixes its devices when it starts, so test_devices.py runs these in a new process."""

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from calib_bnn._core import jax_maps, on_device
from calib_bnn._devices.finding import find_devices
from calib_bnn._inference.variational import training
from calib_bnn.bnn import _expansion
from tests.bnn.common import bnn
from tests.common import overconfident

X, Y, _ = overconfident(1000)


def pretend_accelerators(monkeypatch):
    for module in on_device, jax_maps:
        monkeypatch.setattr(module, "is_accelerator", lambda device: device.id > 0)


def test_auto_follows_the_default_device():
    first, second, _ = jax.devices("cpu")
    with jax.default_device(second):
        assert (find_devices("auto"), find_devices("cpu")) == ([second], [first])
    with jax.default_device("cpu"):
        assert find_devices("auto") == [first]


def test_the_folds_threads_fit_on_the_default_device(monkeypatch, no_networks):
    used, run = set(), _expansion.run_compiled

    def watched(*parts):
        used.update((sums := run(*parts)).loss.devices())
        return sums

    monkeypatch.setattr(_expansion, "run_compiled", watched)
    with threadpool_limits(2), jax.default_device(device := jax.devices("cpu")[1]):
        bnn().fit(X, Y)
    assert used == {device}


def test_three_devices_match_one():
    one, three = (bnn(device=device, max_iter=100).fit(X, Y) for device in ("cpu", "cpu:all"))
    np.testing.assert_allclose(three.elbo_curve_, one.elbo_curve_, atol=1e-4)
    np.testing.assert_allclose(three.predict_proba(X), one.predict_proba(X), atol=1e-4)


def test_training_visits_the_host_once_for_many_steps(monkeypatch):
    calls, run = [], training.run_compiled

    def watched(function, model, *arrays):
        *on_devices, n_steps = arrays
        assert all(len(each.devices()) == 3 for each in jax.tree.leaves(on_devices))
        if not calls:
            assert "callback" not in str(jax.make_jaxpr(function, static_argnums=0)(model, *arrays))
        calls.append(n_steps)
        return run(function, model, *arrays)

    monkeypatch.setattr(training, "run_compiled", watched)
    bnn(device="cpu:all", max_iter=600).fit(X, Y)
    assert calls == [250, 250, 100]


@pytest.mark.parametrize(("n_classes", "params"), [(2, {}), (3, {}), (3, {"max_iter": 20})])
def test_auto_predicts_on_an_accelerator_whatever_the_batch(
    n_classes, params, monkeypatch, jax_calls, no_networks
):
    pretend_accelerators(monkeypatch)
    X, y, _ = overconfident(300, n_classes)
    model = bnn(**params).fit(X, y)
    expected = model.predict_proba(X)
    assert not jax_calls
    for device, n_rows in zip(jax.devices("cpu")[1:], (1, 300), strict=True):
        with jax.default_device(device):
            proba = model.predict_proba(X[:n_rows])
        np.testing.assert_allclose(proba, expected[:n_rows], atol=1e-5)
        _, mean = jax_calls.pop()  # Only the mean over draws comes back.
        assert (mean.devices(), mean.shape[2:], jax_calls) == ({device}, (n_classes,), [])
    with jax.default_device(device):
        model.set_params(device="cpu").predict_proba(X)
    assert not jax_calls


def test_an_accelerator_takes_a_sharded_array_and_many_blocks_in_one_call(
    monkeypatch, jax_calls, no_networks
):
    pretend_accelerators(monkeypatch)
    monkeypatch.setattr(on_device, "_DEVICE_ELEMENTS", 1 << 12)
    model, scores = bnn().fit(X, Y), X[:999].astype(np.float32)
    expected = model.predict_proba(scores)
    by_rows = jax.NamedSharding(jax.make_mesh((3,), ("rows",)), jax.sharding.PartitionSpec("rows"))
    proba = model.set_params(device="cpu:2").predict_proba(jax.device_put(scores, by_rows))
    np.testing.assert_allclose(proba, expected, atol=1e-6)
    [(blocks, _)] = jax_calls
    assert len(blocks) > 8
