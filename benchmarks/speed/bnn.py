"""The default BNN beside the peers: fitting, serving one row, scaling up and searching."""

import os
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from benchmarks.figures import log_loss
from benchmarks.peers import Predict
from benchmarks.speed.harness import Comparison, peak_megabytes
from benchmarks.speed.tasks import Task, held_out_log_loss, make_task, ours, peer

fit_bnn = ours("BNNCalibrator", random_state=0)
# Where the residuals show a pattern, the default also trains networks like this one, on each fold.
TRAINED = {"max_iter": 700, "random_state": 0}
FITS = {
    "BNNCalibrator": fit_bnn,
    "SMS": peer("probmetrics-sms"),
    "StructuredScaling": ours("StructuredScaling"),
    "BNNCalibrator, one network": ours("BNNCalibrator", **TRAINED),
}
NEW_PROCESS = """if True:
    import calib_bnn
    from calib_bnn.datasets import make_scores
    X, y, _ = make_scores(200, n_classes=10, random_state=0)
    print(calib_bnn.{}().fit(X, y).predict_proba(X)[range(200), y].mean())
"""
GROWTH = (5000, 50_000, 500_000, 5_000_000)
GRID = {
    "beta": [0.25, 0.5, 1.0],
    "hidden_layer_sizes": [(16,), (64,)],
    "mc_samples": [8, 16, 32, 64],
}


def fit_netcal_variational(task: Task) -> Predict:
    from netcal.scaling import TemperatureScaling

    calibrator = TemperatureScaling(method="variational")
    calibrator.fit(softmax(task.logits.astype(float), axis=1), task.labels, tensorboard=False)
    # In netcal 1.4, mean_estimate=True fails, so average its draws.
    return lambda z: calibrator.transform(softmax(z.astype(float), axis=1), num_samples=32).mean(0)


def fit_and_predict(task: Task) -> Predict:
    predict = fit_bnn(task)
    predict(task.logits)
    return predict


def fit_only(task: Task, n_rows: int) -> Predict:
    return fit_bnn(task._replace(logits=task.logits[:n_rows], labels=task.labels[:n_rows]))


def fitted_models() -> tuple[Task, dict[str, Any]]:
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.linear_model import LogisticRegression

    from calib_bnn import BNNCalibrator
    from calib_bnn.export import to_onnx

    task = make_task(5000, 10)
    models = {
        "BNNCalibrator": BNNCalibrator(random_state=0),
        "CalibratedClassifierCV": CalibratedClassifierCV(LogisticRegression(max_iter=2000)),
        "the same, ensemble=False": CalibratedClassifierCV(
            LogisticRegression(max_iter=2000), ensemble=False
        ),
    }
    models = {name: model.fit(task.logits, task.labels) for name, model in models.items()}
    with tempfile.TemporaryDirectory() as folder:
        to_onnx(models["BNNCalibrator"], path := Path(folder, "model.onnx"))
        return task, models | {"onnx": path.read_bytes()}


def serve_rows_singly(name: str, data: tuple[Task, dict[str, Any]]) -> np.ndarray:
    task, models = data
    return np.vstack([models[name].predict_proba(row[None]) for row in task.test_logits[:1000]])


@cache
def onnx_session(model: bytes) -> Any:
    from onnxruntime import InferenceSession

    return InferenceSession(model)


def serve_with_onnxruntime(data: tuple[Task, dict[str, Any]]) -> np.ndarray:
    session, rows = onnx_session(data[1]["onnx"]), data[0].test_logits[:1000]
    name = session.get_inputs()[0].name
    return np.vstack([session.run(None, {name: row[None]})[0] for row in rows])


def rows_to_predict(n_rows: int, n_classes: int) -> dict[str, Any]:
    """Two classes come as one score, and the softmax gets both logits."""
    from calib_bnn import BNNCalibrator

    logits, labels, _, _ = make_task(5000 + n_rows, n_classes)
    scores = np.diff(logits) if n_classes == 2 else logits
    return {
        "default": BNNCalibrator(random_state=0).fit(scores[:5000], labels[:5000]),
        "trained": BNNCalibrator(**TRAINED).fit(scores[:5000], labels[:5000]),
        "scores": scores[5000:],
        "logits": logits[5000:].astype(np.float64),
        "labels": labels[5000:],
    }


def predict_first(n_rows: int, data: dict[str, Any]) -> np.ndarray:
    return data["default"].predict_proba(data["scores"][:n_rows])


def predictions(n_rows: int, n_classes: int) -> Comparison:
    return Comparison(
        f"bnn-predict-{n_rows}x{n_classes}",
        partial(rows_to_predict, n_rows, n_classes),
        {
            "float64 softmax": lambda data: softmax(data["logits"], axis=1),
            "BNNCalibrator": lambda data: data["default"].predict_proba(data["scores"]),
            "BNNCalibrator, one network": lambda data: data["trained"].predict_proba(
                data["scores"]
            ),
        },
        lambda proba, data: log_loss(data["labels"], proba),
    )


def in_a_new_process(name: str, has_cache: bool, _: None) -> float:
    """With a cache, the first call fills it."""
    settings = {
        "JAX_ENABLE_COMPILATION_CACHE": str(has_cache),
        "JAX_COMPILATION_CACHE_DIR": cache_folder().name,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-c", NEW_PROCESS.format(name)]
    return float(subprocess.check_output(command, env=os.environ | settings))


@cache
def cache_folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


FIRST_MEMORY: dict[str, float] = {}


@cache
def megabytes_before(name: str) -> float:
    FITS[name](make_task(1000, 10))  # Libraries take their room whatever the input is.
    return peak_megabytes()


def memory_of(name: str, task: Task) -> float:
    """The input and what the first such fit adds to it, over the input."""
    before = megabytes_before(name)
    FITS[name](task)
    return FIRST_MEMORY.setdefault(name, 1 + (peak_megabytes() - before) * 1e6 / task.logits.nbytes)


def search_quickly(task: Task) -> Predict:
    from sklearn.model_selection import KFold

    from calib_bnn import BNNCalibratorCV

    search = BNNCalibratorCV(
        betas=GRID["beta"],
        hidden_layer_sizes=GRID["hidden_layer_sizes"],
        mc_samples=GRID["mc_samples"],
        cv=KFold(3),
        random_state=0,
    )
    return search.fit(task.logits, task.labels).predict_proba


def search_the_grid(task: Task) -> Predict:
    from sklearn.model_selection import GridSearchCV, KFold

    from calib_bnn import BNNCalibrator

    search = GridSearchCV(BNNCalibrator(random_state=0), GRID, scoring="neg_log_loss", cv=KFold(3))
    return search.fit(task.logits, task.labels).predict_proba


def fits(name: str, n_rows: int, n_classes: int, contenders: dict[str, Any]) -> Comparison:
    return Comparison(name, partial(make_task, n_rows, n_classes), contenders, held_out_log_loss)


COMPARISONS = [
    fits("bnn-5000x10", 5000, 10, FITS),
    fits("bnn-5000x100", 5000, 100, FITS),
    predictions(500_000, 2),
    predictions(500_000, 10),
    predictions(100_000, 100),
    Comparison(
        "bnn-new-process",
        lambda: None,
        {
            "TemperatureScaling": partial(in_a_new_process, "TemperatureScaling", False),
            "BNNCalibrator": partial(in_a_new_process, "BNNCalibrator", False),
            "BNNCalibrator, with JAX's cache": partial(in_a_new_process, "BNNCalibrator", True),
        },
        lambda result, _: result,
        "mean probability of the label",
    ),
    Comparison(
        "bnn-memory-2000000x10",
        partial(make_task, 2_000_000, 10),
        {name: partial(memory_of, name) for name in FITS if "BNN" in name},
        lambda result, _: result,
        "peak / input",
    ),
    fits(
        "bnn-variational",
        5000,
        10,
        {"BNNCalibrator": fit_bnn, "netcal variational temperature": fit_netcal_variational},
    ),
    fits(
        "bnn-25000x1000",
        25_000,
        1000,
        {
            "BNNCalibrator, fit and predict": fit_and_predict,
            "scikit-learn temperature, fit": peer("sklearn-temperature"),
        },
    ),
    fits(
        "bnn-ten-times-the-rows-fit",
        GROWTH[-1],
        10,
        {f"{n_rows:,} rows": partial(fit_only, n_rows=n_rows) for n_rows in GROWTH},
    ),
    Comparison(
        "bnn-ten-times-the-rows-predict",
        partial(rows_to_predict, GROWTH[-1], 10),
        {f"{n_rows:,} rows": partial(predict_first, n_rows) for n_rows in GROWTH},
        lambda proba, data: log_loss(data["labels"][: len(proba)], proba),
    ),
    fits(
        "bnn-search",
        5000,
        10,
        {"BNNCalibratorCV": search_quickly, "GridSearchCV": search_the_grid},
    ),
    Comparison(
        "bnn-one-row-1000-times",
        fitted_models,
        {
            name: partial(serve_rows_singly, name)
            for name in ("BNNCalibrator", "CalibratedClassifierCV", "the same, ensemble=False")
        }
        | {"BNNCalibrator in onnxruntime": serve_with_onnxruntime},
        lambda proba, data: log_loss(data[0].test_labels[:1000], proba),
    ),
]
