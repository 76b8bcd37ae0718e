"""Fitting and predicting on a real Dask cluster of two processes on this machine."""

import tracemalloc

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from calib_bnn import (
    AutoCalibrator,
    BNNCalibrator,
    BNNCalibratorCV,
    CalibratedClassifier,
    TemperatureScaling,
    VectorScaling,
)
from tests.common import overconfident

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

LOGITS, LABELS, _ = overconfident(600)
BNN = BNNCalibrator(max_iter=50, random_state=0)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(BNN, {"beta": [0.5, 1]}, scoring="neg_log_loss", cv=2),
        BNNCalibratorCV(BNN, betas=[1], hidden_layer_sizes=[(64,)], cv=2, random_state=0),
        AutoCalibrator([TemperatureScaling(), VectorScaling()], verbose=True, random_state=0),
        CalibratedClassifier(LogisticRegression(), TemperatureScaling(), ensemble=True),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_fits_run_on_the_cluster(client, estimator):
    with distributed.get_task_stream(client) as tasks, joblib.parallel_config(backend="dask"):
        remote = clone(estimator).set_params(n_jobs=2).fit(LOGITS, LABELS)
    assert tasks.data
    local = clone(estimator).fit(LOGITS, LABELS)
    np.testing.assert_allclose(remote.predict_proba(LOGITS), local.predict_proba(LOGITS), atol=1e-4)


@pytest.mark.parametrize("columns", [slice(None), 0])
def test_a_dask_array_is_predicted_lazily(client, columns):
    scores = LOGITS[:, columns]
    labels = np.array(["a", "b", "c"])[LABELS if scores.ndim == 2 else LABELS % 2]
    calibrator = clone(BNN).fit(scores, labels)
    lazy = da.from_array(scores, chunks=(250, 2)[: scores.ndim])
    proba = calibrator.predict_proba(lazy)
    assert proba.chunks[0] == (250, 250, 100)
    np.testing.assert_allclose(proba.compute(), calibrator.predict_proba(scores))
    np.testing.assert_array_equal(calibrator.predict(lazy).compute(), calibrator.predict(scores))


def test_a_memory_map_is_read_a_block_at_a_time(tmp_path):
    scores = np.tile(LOGITS.astype(np.float16), (2000, 1))
    np.save(tmp_path / "scores.npy", scores)
    calibrator = TemperatureScaling().fit(LOGITS, LABELS)
    mapped = np.load(tmp_path / "scores.npy", mmap_mode="r")
    tracemalloc.start()
    proba = calibrator.predict_proba(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * proba.nbytes
    np.testing.assert_allclose(proba[-600:], calibrator.predict_proba(scores[:600]))
