import pickle

import jax
import numpy as np
import pytest

from calib_bnn import BNNCalibrator
from tests.common import overconfident

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")

LOGITS, LABELS, TRUTH = overconfident(5000, n_classes=10)


@pytest.mark.parametrize("device", ["gpu", "gpu:all"])
def test_a_gpu_fit_matches_a_cpu_fit(device):
    on_cpu, on_gpu = (
        BNNCalibrator(device=where, max_iter=700, random_state=0)
        .fit(LOGITS, LABELS)
        .predict_proba(LOGITS)
        for where in ("cpu", device)
    )
    assert np.abs(on_gpu - on_cpu).mean() < 1e-3


@pytest.mark.parametrize("architecture", ["structured", "mlp"])
@pytest.mark.parametrize(("source", "target"), [("gpu", "cpu"), ("cpu", "gpu")])
def test_fitted_state_moves_at_full_precision(architecture, source, target):
    calibrator = BNNCalibrator(architecture=architecture, max_iter=300, device=source).fit(
        LOGITS, LABELS
    )
    moved = pickle.loads(pickle.dumps(calibrator)).set_params(device=target)
    # TF32 products would differ by about 1e-3.
    np.testing.assert_allclose(
        moved.predict_proba(LOGITS), calibrator.predict_proba(LOGITS), atol=2e-5
    )


def test_auto_predicts_on_the_gpu(jax_calls):
    calibrator = BNNCalibrator(random_state=0).fit(LOGITS, LABELS)
    proba = calibrator.predict_proba(LOGITS)
    assert {device.platform for device in jax_calls[-1][1].devices()} == {"gpu"}
    np.testing.assert_allclose(
        proba, calibrator.set_params(device="cpu").predict_proba(LOGITS), atol=1e-5
    )
