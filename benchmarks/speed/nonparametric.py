"""BBQ and ENIR beside netcal, and how the time of each two-class fit grows with the rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.peers import Predict
from benchmarks.speed.harness import Comparison
from benchmarks.speed.tasks import Task, held_out_log_loss, make_task, ours

METHODS = (
    "HistogramBinning",
    "IsotonicCalibrator",
    "BBQCalibrator",
    "ENIRCalibrator",
    "BayesianIsotonicCalibrator",
    "SplineCalibrator",
    "VennAbersCalibrator",
)


def fit_netcal(name: str, task: Task) -> Predict:
    import netcal.binning
    from scipy.special import softmax

    def confidence(logits: np.ndarray) -> np.ndarray:
        return softmax(logits.astype(np.float64), axis=1)[:, 1]

    def predict(logits: np.ndarray) -> np.ndarray:
        proba = model.transform(confidence(logits))
        return np.column_stack([1 - proba, proba])

    model = getattr(netcal.binning, name)().fit(confidence(task.logits), task.labels)
    return predict


def on_first(n_rows: int, name: str) -> Callable[[Task], Predict]:
    fit = ours(name)
    return lambda task: fit(task._replace(logits=task.logits[:n_rows], labels=task.labels[:n_rows]))


COMPARISONS = [
    Comparison(
        f"{name.lower()}-12500x2",
        partial(make_task, 12_500, 2),
        {f"{name}Calibrator": ours(f"{name}Calibrator"), "netcal": partial(fit_netcal, name)},
        held_out_log_loss,
    )
    for name in ("BBQ", "ENIR")
] + [
    # Here the ratio is the cost of ten times the rows.
    Comparison(
        f"growth-{name}",
        partial(make_task, 1_000_000, 2),
        {f"{n_rows:,} rows": on_first(n_rows, name) for n_rows in (100_000, 1_000_000)},
        held_out_log_loss,
    )
    for name in METHODS
]
