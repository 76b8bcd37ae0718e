"""The metrics beside torchmetrics and netcal, input checks included."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.speed.harness import Comparison
from benchmarks.speed.tasks import make_task

Rows = tuple[np.ndarray, np.ndarray]


def make_rows(n_rows: int, n_classes: int) -> Rows:
    from scipy.special import softmax

    task = make_task(n_rows, n_classes)
    return task.labels, softmax(task.logits, axis=1)


def our_metric(name: str, **options: Any) -> Callable[[Rows], float]:
    def measure(rows: Rows) -> float:
        from calib_bnn import metrics

        return getattr(metrics, name)(*rows, **options)

    return measure


def torchmetrics_ece(rows: Rows) -> float:
    import torch
    from torchmetrics.functional.classification import multiclass_calibration_error

    y, proba = map(torch.from_numpy, rows)
    return float(multiclass_calibration_error(proba, y, proba.shape[1]))


def netcal_mmce(rows: Rows) -> float:
    from netcal.metrics import MMCE

    return float(MMCE().measure(rows[1], rows[0]))


def comparison(metric: str, n_rows: int, n_classes: int, **contenders: Any) -> Comparison:
    data = partial(make_rows, n_rows, n_classes)
    return Comparison(f"{metric}-{n_rows}x{n_classes}", data, contenders, lambda x, _: x, "value")


_ECE = {"calib_bnn": our_metric("expected_calibration_error"), "torchmetrics": torchmetrics_ece}
_SKCE = partial(our_metric, "squared_kernel_calibration_error")

COMPARISONS = [
    comparison("ece", 1000, 2, **_ECE),
    comparison("ece", 5000, 10, **_ECE),
    comparison("ece", 5000, 100, **_ECE),
    comparison("ece", 25000, 1000, **_ECE),
    comparison(
        "mmce",
        12500,
        10,
        calib_bnn=our_metric("maximum_mean_calibration_error"),
        netcal=netcal_mmce,
    ),
    comparison("skce", 50000, 10, unbiased=_SKCE(), block=_SKCE(estimator="block")),
]
