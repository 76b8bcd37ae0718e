import jax
import numpy as np
import pytest
import torch

from calib_bnn.export import to_jax, to_torch
from tests.common import for_each_calibrator, make
from tests.export.test_agreement import scores_of

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "gpu" or not torch.cuda.is_available(), reason="needs a GPU"
)


@for_each_calibrator()
@pytest.mark.parametrize(("form", "n_classes"), [("probabilities", 2), ("logits", 5)])
def test_exports_agree_on_a_gpu(kind, form, n_classes):
    X, y = scores_of(form, n_classes)
    calibrator = make(kind).fit(X[:300], y[:300])
    in_torch = to_torch(calibrator).to("cuda")(torch.tensor(X, device="cuda")).cpu()
    in_jax = jax.jit(to_jax(calibrator))(X)
    assert [device.platform for device in in_jax.devices()] == ["gpu"]
    for found in (in_torch, in_jax):
        np.testing.assert_allclose(found, calibrator.predict_proba(X), atol=1e-6)
