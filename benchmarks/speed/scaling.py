"""The parametric maps beside scikit-learn, probmetrics and netcal."""

from functools import partial

import numpy as np

from benchmarks.peers import Predict
from benchmarks.speed.harness import Comparison
from benchmarks.speed.tasks import Task, held_out_log_loss, make_task, ours, peer


def fit_netcal_temperature(task: Task) -> Predict:
    from netcal.scaling import TemperatureScaling
    from scipy.special import softmax

    # It takes probabilities, and on float32 its optimiser stays at a temperature of 1.
    def proba(logits: np.ndarray) -> np.ndarray:
        return softmax(logits.astype(np.float64), axis=1)

    calibrator = TemperatureScaling()
    calibrator.fit(proba(task.logits), task.labels)
    return lambda logits: calibrator.transform(proba(logits))


SMALL, LARGE = [(5000, 10), (5000, 100)], [(25_000, 1000)]
CONTESTS = {
    "temperature": (
        SMALL + LARGE,
        {
            "TemperatureScaling": ours("TemperatureScaling"),
            "scikit-learn": peer("sklearn-temperature"),
            "probmetrics": peer("probmetrics-temperature"),
            "netcal": fit_netcal_temperature,
        },
    ),
    "structured-vector": (
        SMALL + LARGE,
        {
            "StructuredScaling(form='vector')": ours("StructuredScaling", form="vector"),
            "probmetrics SVS": peer("probmetrics-svs"),
        },
    ),
    "structured-matrix": (
        SMALL,
        {
            "StructuredScaling": ours("StructuredScaling"),
            "probmetrics SMS": peer("probmetrics-sms"),
        },
    ),
    "matrix": (LARGE, {"MatrixScaling": ours("MatrixScaling")}),
}

COMPARISONS = [
    Comparison(
        f"{name}-{n_rows}x{n_classes}",
        partial(make_task, n_rows, n_classes),
        contenders,
        held_out_log_loss,
    )
    for name, (shapes, contenders) in CONTESTS.items()
    for n_rows, n_classes in shapes
]
