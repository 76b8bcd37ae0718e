"""One small data set, and what the Python API makes of it."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from calib_bnn import TemperatureScaling

_rng = np.random.RandomState(0)
N = 120
NAMES = np.array(["cat", "dog", "émeu"])
LOGITS = (4 * _rng.randn(N, 3)).round(4)
PROBA = softmax(LOGITS, axis=1).round(4)
CODES = np.array([_rng.choice(3, p=p) for p in softmax(LOGITS / 2, axis=1)])
NOISE = _rng.randn(N, 2).round(3)
IDS = [f"{row:04d}" for row in range(N)]


def expected(scores=LOGITS, labels=CODES, weights=None):
    return TemperatureScaling().fit(scores, labels, weights).predict_proba(scores)


def frame(headers, scores=LOGITS, labels=NAMES[CODES], **others):
    return pd.DataFrame(others | dict(zip(headers, scores.T, strict=True)) | {"label": labels})


def saved(table):
    table.to_csv("in.csv", index=False)
    return "in.csv"


def read_rows(path="out.csv", delimiter=","):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


def applied(shell, table, *options):
    n_classes = len(
        shell.result("apply", "m.calib", table, "-o", "out.csv", *options)["probability_columns"]
    )
    return np.array([row[-n_classes:] for row in read_rows()[1:]], dtype=float)
