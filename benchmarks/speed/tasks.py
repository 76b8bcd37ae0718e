"""The data and the contenders that the comparisons of calibrators share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.figures import log_loss
from benchmarks.peers import PEERS, Predict

_TEST_ROWS = 5000


class Task(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray
    test_logits: np.ndarray
    test_labels: np.ndarray


def make_task(n_rows: int, n_classes: int) -> Task:
    """float32 logits like a deep network's, distorted in a known way.

    The true logits are Gaussian noise plus a lead for the labelled class. The model's are
    over-confident, more so the further a class trails, and each class has its own bias.
    """
    rng = np.random.default_rng(0)
    size = n_rows + _TEST_ROWS
    labels = rng.integers(n_classes, size=size)
    lead = 1 + np.sqrt(2 * np.log(n_classes)) * 0.8
    gaps = rng.standard_normal((size, n_classes), dtype=np.float32)
    gaps[np.arange(size), labels] += lead
    gaps = (gaps.max(axis=1, keepdims=True) - gaps) * np.float32(lead)
    logits = rng.normal(0, 0.5, n_classes).astype(np.float32) - gaps * (1.3 + gaps / 20)
    return Task(logits[:n_rows], labels[:n_rows], logits[n_rows:], labels[n_rows:])


def held_out_log_loss(predict: Predict, task: Task) -> float:
    return log_loss(task.test_labels, predict(task.test_logits))


def ours(name: str, **params: Any) -> Callable[[Task], Predict]:
    """The contender that fits ``calib_bnn.NAME(**params)``."""

    def fit(task: Task) -> Predict:
        import calib_bnn

        return getattr(calib_bnn, name)(**params).fit(task.logits, task.labels).predict_proba

    return fit


def peer(name: str) -> Callable[[Task], Predict]:
    return lambda task: PEERS[name](task.logits, task.labels)
