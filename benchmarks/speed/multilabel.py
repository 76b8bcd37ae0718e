"""What the intervals of one row of many labels cost, beside the fit."""

import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed.harness import Comparison


class Tags(NamedTuple):
    margins: np.ndarray
    labels: np.ndarray
    fitted: Any = None


def make_tags() -> Tags:
    rng = np.random.default_rng(0)
    margins = rng.normal(-3, 2, (100, 5000))
    tags = Tags(margins, rng.logistic(size=margins.shape) < 0.7 * margins)
    return tags._replace(fitted=fit(tags))


def fit(tags: Tags) -> Any:
    from calib_bnn import MultilabelCalibrator

    return MultilabelCalibrator(random_state=0).fit(tags.margins, tags.labels)


def interval(tags: Tags) -> Any:
    return tags.fitted.predict_interval(tags.margins[:1])


def traced_bytes(work: Callable[[Tags], Any], tags: Tags) -> int:
    tracemalloc.start()
    try:
        work(tags)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def memory_over_fit(result: Any, tags: Tags) -> float:
    """Unlike the process's peak, this leaves out the imports and the data."""
    is_interval = isinstance(result, tuple)
    return traced_bytes(interval, tags) / traced_bytes(fit, tags) if is_interval else 1.0


COMPARISONS = [
    Comparison(
        "multilabel-interval-100x5000",
        make_tags,
        {"predict_interval, one row": interval, "fit": fit},
        memory_over_fit,
        "memory / fit's",
    )
]
