import json

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from scipy.stats import binned_statistic
from sklearn.metrics import log_loss

from calib_bnn import IsotonicCalibrator, MultilabelCalibrator, PlattScaling
from calib_bnn.report import calibration_report

RNG = np.random.RandomState(0)
TRUE_LOGITS = 1.5 * RNG.randn(500, 4)
Y = (RNG.rand(500, 4) < expit(TRUE_LOGITS)).astype(float)
# Only the second label is miscalibrated. The first is partly known, and the last not at all.
PROBA = expit(TRUE_LOGITS * [1, 4, 1, 1])
PARTLY = np.where(RNG.rand(500, 4) < [0.3, 0, 0, 1], np.nan, Y)
NAMES = ["<script>alert(1)</script>", "=1+1", "$x^$ 猫", "never"]


def figures(X, y, calibrator=None, **options):
    return calibration_report(X, y, calibrator, compare=False, **options).to_dict()


@pytest.fixture(scope="module")
def report():
    return calibration_report(PROBA, pd.DataFrame(PARTLY, columns=NAMES), compare=False)


def test_each_label_is_judged_where_it_is_known(report):
    found = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert [label["label"] for label in found["labels"]] == NAMES[:3]
    assert [label["flagged"]["before"] for label in found["labels"]] == [False, True, False]
    assert found["verdict"]["outcome"] == "helps"
    expected = []
    for label, truth, proba in zip(found["labels"], PARTLY.T, PROBA.T, strict=False):
        y, p = truth[~np.isnan(truth)], proba[~np.isnan(truth)]
        assert (label["n_known"], label["n_rows"]) == (len(y), y.sum())
        gaps = binned_statistic(p, y - p, "sum", bins=15, range=(0, 1)).statistic
        expected.append([log_loss(y, p), 2 * np.mean((y - p) ** 2), np.abs(gaps).sum() / len(y)])
    for name, values in zip(["log_loss", "brier", "ece"], np.transpose(expected), strict=True):
        assert [label[name]["before"] for label in found["labels"]] == pytest.approx(values)
        assert found["metrics"][name]["before"]["estimate"] == pytest.approx(values.mean())
    best = log_loss(Y[:, 1], expit(TRUE_LOGITS[:, 1]))
    assert found["labels"][1]["log_loss"]["after"] == pytest.approx(best, abs=0.02)


def test_names_stay_text_and_the_worst_comes_first(report):
    page, text = report.to_html(), str(report)
    assert "<script>" not in page
    assert page.index("“<bdi>=1+1</bdi>”") < page.index("&lt;script&gt;alert(1)")
    assert "no row has them known: 1 of the labels" in page
    assert text.index("'=1+1'") < text.index("'$x^$ 猫'")


def test_copies_of_a_label_do_not_narrow_the_interval():
    found = figures(np.tile(TRUE_LOGITS[:, :1], 9), csr_array(np.tile(Y[:, :1], 9)))
    losses = np.logaddexp(0, (1 - 2 * Y[:, 0]) * TRUE_LOGITS[:, 0])
    interval = found["metrics"]["log_loss"]["before"]
    width = 2 * 1.96 * losses.std() / np.sqrt(len(losses))
    assert interval["high"] - interval["low"] == pytest.approx(width, rel=0.2)


def test_a_calibrator_is_judged_on_rows_that_it_has_not_seen():
    # On its own rows, isotonic regression would beat even the true probabilities.
    found = figures(expit(TRUE_LOGITS[:200]), Y[:200], IsotonicCalibrator())
    assert found["method"] == "IsotonicCalibrator for each label"
    assert found["metrics"]["log_loss"]["change"]["estimate"] > 0


def test_weights_are_counts():
    counts = np.arange(120) % 3
    X, y = PROBA[:120, :2], PARTLY[:120, :2]
    weighted = figures(X, y, PlattScaling(), sample_weight=counts)
    assert weighted == figures(X.repeat(counts, axis=0), y.repeat(counts, axis=0), PlattScaling())


def test_one_hot_rows_need_a_word_on_what_they_are():
    X, y = PROBA[:60], np.eye(4)[TRUE_LOGITS[:60].argmax(axis=1)]
    y[0] = np.nan
    with pytest.raises(ValueError, match="one-hot classes or separate labels"):
        calibration_report(X, y)
    assert figures(X, y, MultilabelCalibrator())["n_rows"] == 59
