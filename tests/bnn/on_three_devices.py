"""JAX fixes its devices when it starts, so test_devices.py runs these in a new process."""

import jax
import numpy as np
import pytest

from calib_bnn._devices.finding import find_devices
from calib_bnn._inference.variational import training
from tests.bnn.common import bnn
from tests.common import overconfident

X, Y, _ = overconfident(1000)


def test_auto_follows_the_default_device():
    first, second, _ = jax.devices("cpu")
    with jax.default_device(second):
        assert (find_devices("auto"), find_devices("cpu")) == ([second], [first])
    with jax.default_device("cpu"):
        assert find_devices("auto") == [first]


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
    monkeypatch.setattr("calib_bnn._core.on_device.is_accelerator", lambda device: device.id > 0)
    X, y, _ = overconfident(300, n_classes)
    model = bnn(**params).fit(X, y)
    expected = model.predict_proba(X)
    assert not jax_calls
    for device, n_rows in zip(jax.devices("cpu")[1:], (1, 300), strict=True):
        with jax.default_device(device):
            proba = model.predict_proba(X[:n_rows])
        np.testing.assert_allclose(proba, expected[:n_rows], atol=1e-5)
        _, mean = jax_calls.pop()  # Only the mean over draws comes back.
        assert (mean.devices(), mean.shape[1:], jax_calls) == ({device}, (n_classes,), [])
    with jax.default_device(device):
        model.set_params(device="cpu").predict_proba(X)
    assert not jax_calls
