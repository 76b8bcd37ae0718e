"""The default BNN beside the peers: fitting, serving one row, scaling up and searching."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.figures import log_loss
from benchmarks.peers import Predict
from benchmarks.speed.harness import Comparison
from benchmarks.speed.tasks import Task, held_out_log_loss, make_task, ours, peer

fit_bnn = ours("BNNCalibrator", random_state=0)
GRID = {
    "beta": [0.25, 0.5, 1.0],
    "hidden_layer_sizes": [(16,), (64,)],
    "mc_samples": [8, 16, 32, 64],
}


def fit_netcal_variational(task: Task) -> Predict:
    from netcal.scaling import TemperatureScaling
    from scipy.special import softmax

    calibrator = TemperatureScaling(method="variational")
    calibrator.fit(softmax(task.logits.astype(float), axis=1), task.labels)
    # In netcal 1.4, mean_estimate=True fails, so average its draws.
    return lambda z: calibrator.transform(softmax(z.astype(float), axis=1), num_samples=32).mean(0)


def fit_and_predict(task: Task, n_rows: int | None = None) -> Predict:
    """Fit on the first rows, and predict as many."""
    task = task._replace(logits=task.logits[:n_rows], labels=task.labels[:n_rows])
    predict = fit_bnn(task)
    predict(task.logits)
    return predict


def fit_only(task: Task, n_rows: int) -> Predict:
    return fit_bnn(task._replace(logits=task.logits[:n_rows], labels=task.labels[:n_rows]))


def fitted_models() -> tuple[Task, dict[str, Any]]:
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.linear_model import LogisticRegression

    from calib_bnn import BNNCalibrator

    task = make_task(5000, 10)
    models = {
        "BNNCalibrator": BNNCalibrator(random_state=0),
        "CalibratedClassifierCV": CalibratedClassifierCV(LogisticRegression(max_iter=2000)),
        "the same, ensemble=False": CalibratedClassifierCV(
            LogisticRegression(max_iter=2000), ensemble=False
        ),
    }
    return task, {name: model.fit(task.logits, task.labels) for name, model in models.items()}


def serve_rows_singly(name: str, data: tuple[Task, dict[str, Any]]) -> np.ndarray:
    task, models = data
    return np.vstack([models[name].predict_proba(row[None]) for row in task.test_logits[:1000]])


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
    fits("bnn-5000x10", 5000, 10, {"BNNCalibrator": fit_bnn, "SMS": peer("probmetrics-sms")}),
    fits("bnn-5000x100", 5000, 100, {"BNNCalibrator": fit_bnn, "SMS": peer("probmetrics-sms")}),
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
        "bnn-ten-times-the-rows",
        1_000_000,
        10,
        {
            f"{n_rows:,} rows, {work}": partial(function, n_rows=n_rows)
            for work, function in {"fit and predict": fit_and_predict, "fit": fit_only}.items()
            for n_rows in (100_000, 1_000_000)
        },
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
        },
        lambda proba, data: log_loss(data[0].test_labels[:1000], proba),
    ),
]
