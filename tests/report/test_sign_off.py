"""The validator's figures, segments, and a shipped calibrator on new rows."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from calib_bnn import (
    BNNCalibrator,
    IdentityCalibrator,
    MultilabelCalibrator,
    PlattScaling,
    TemperatureScaling,
)
from calib_bnn.plots import ReliabilityDisplay
from calib_bnn.report import calibration_report
from calib_bnn.report._checks import check, segment_tables
from calib_bnn.report._report import _fit_noise
from calib_bnn.report._trial import Trial
from tests.report.test_report import Page

REGIONS = np.array(["=1+1", "<b>east</b>", "north", "south", "west", "007"])


def loans(n_rows, seed, drift=0.0, local=0.0):
    """Log-odds that are right but for the drifts, with 8% events. ``local`` is region 0's."""
    rng = np.random.RandomState(seed)
    logits, region = rng.normal(-3, 1.2, n_rows), rng.randint(6, size=n_rows)
    y = rng.rand(n_rows) < expit(logits + drift + local * (region == 0))
    return logits, y * 1, REGIONS[region]


def flagged(figures):
    return [each["segment"] for each in figures["segments"] if each["flagged"]]


@pytest.fixture(scope="module")
def shipped():
    logits, y, _ = loans(4000, 0)
    return PlattScaling().fit(2 * logits, y)


@pytest.fixture(scope="module")
def by_region():
    logits, y, region = rows = loans(6000, 1, local=0.9)
    return calibration_report(logits, y, PlattScaling(), by=region, compare=False), *rows


def test_figures_agree_with_scikit_learn(by_region):
    report, logits, y, _ = by_region
    figures, risk = json.loads(json.dumps(report.to_dict(), allow_nan=False)), expit(logits)
    found = {name: each["estimate"] for name, each in figures["risk"]["before"].items()}
    line = LogisticRegression(C=1e12, tol=1e-10).fit(logits[:, None], y)
    assert found["observed_expected"] == pytest.approx(y.sum() / risk.sum())
    assert found["slope"] == pytest.approx(line.coef_[0, 0], abs=1e-4)
    assert found["auc"] == pytest.approx(roc_auc_score(y, risk))
    [gain] = [each for each in figures["net_benefit"] if each["threshold"] == 0.1]
    assert gain["before"]["estimate"] == pytest.approx(np.mean((risk >= 0.1) * (y - (1 - y) / 9)))


def test_only_the_segment_that_is_off_is_named(by_region):
    report, logits, y, region = by_region
    assert flagged(report.to_dict()) == ["=1+1"]
    assert [name for name in REGIONS if f"'{name}'" in str(report)] == ["=1+1"]
    assert "too low" in str(report)
    line = LogisticRegression(C=1e12).fit(logits[:, None], y).predict_proba(logits[:, None])[:, 1]
    for each in report.to_dict()["segments"]:
        own = region == each["segment"]
        assert each["observed"] == pytest.approx(y[own].mean())
        assert each["expected"] == pytest.approx(expit(logits[own]).mean())
        assert each["after"]["expected"] == pytest.approx(line[own].mean(), abs=5e-4)


def test_page_leads_with_the_ratio_and_keeps_names_as_text(by_region, monkeypatch):
    scales, draw = [], ReliabilityDisplay.from_predictions

    def spy(**options):
        scales.append(options.get("scale"))
        return draw(**options)

    monkeypatch.setattr(ReliabilityDisplay, "from_predictions", spy)
    html = by_region[0].to_html()
    assert re.findall("<h2>(.*)</h2>", html)[:4] == [
        "Observed against expected",
        "Segment by segment",
        "Reliability diagrams",
        "Decision curve",
    ]
    assert scales == ["logit", "logit"]
    text = Page(html).text
    assert set(REGIONS) <= set(text)
    assert text[text.index("=1+1") - 1] == "“"


def test_segments_of_a_table_of_counts():
    # In each grade, region b has twice the events that it should. The last row counts for nothing.
    risk, y = [0.1] * 4 + [0.3] * 4 + [0.9], [1, 0] * 4 + [1]
    counts, by = [50, 450, 100, 400, 150, 350, 300, 200, 0], [*"aabbaabb", "c"]
    figures = calibration_report(
        risk, y, PlattScaling(), by=by, sample_weight=counts, compare=False
    ).to_dict()
    found = [(s["segment"], s["rows"], s["flagged"]) for s in figures["segments"]]
    assert found == [("a", 1000, False), ("b", 1000, True)]
    assert figures["segments"][0]["after"]["expected"] == pytest.approx(0.3, abs=0.005)


def test_exact_zeros_do_not_decide_the_slope():
    logits, y, _ = loans(2000, 2)
    risk = expit(logits).round(2)
    y[np.argmin(risk)] = 1
    figures = calibration_report(risk, y, PlattScaling(), compare=False).to_dict()
    assert figures["risk"]["before"]["slope"]["estimate"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("n_rows", "drift", "local", "outcome", "off"),
    [
        (3000, 0, 0, "keep", []),
        (3000, 0.6, 0, "refit", None),
        (3000, -0.25, 1.2, "refit", ["=1+1"]),
        (30, 0, 0, "unclear", []),
    ],
)
def test_a_shipped_calibrator_is_judged_as_it_is(shipped, n_rows, drift, local, outcome, off):
    logits, y, region = loans(n_rows, 3, drift, local)
    proba = shipped.predict_proba(2 * logits)
    figures = calibration_report(2 * logits, y, shipped, by=region, refit=False).to_dict()
    assert figures["verdict"]["outcome"] == outcome
    assert figures["miscalibrated"] == (outcome == "refit")
    assert off in (None, flagged(figures))
    losses = [figures["metrics"]["log_loss"][side]["estimate"] for side in ("before", "after")]
    assert losses == pytest.approx([log_loss(y, expit(2 * logits)), log_loss(y, proba)])
    assert np.array_equal(shipped.predict_proba(2 * logits), proba)


def test_the_noise_of_the_fit_seldom_fails_a_month():
    """With five times the rows of the fit, plain tests would fail in about half of these."""
    no_curve = {"estimate": 0, "pvalue": 1, "noise_floor": {"high": 1}}
    figures, results = {"refit": False, "metrics": {"ece": {"after": no_curve}}}, []
    for seed in range(30):
        fitted = PlattScaling().fit(*loans(1500, seed)[:2])
        logits, y, region = loans(7500, 100 + seed)
        options = {"refit": False, "weight_type": "counts", "pos_label": None, "seed": 0}
        rows = Trial(fitted, logits, y, None, None, **options).given
        tables = {"after": segment_tables(rows, "after", {"": region})}
        results.append(
            set(check(figures, rows, tables, _fit_noise(fitted, 7500))["checks"].values())
        )
    assert sum("failed" in each for each in results) <= 2
    assert sum("borderline" in each for each in results) >= 8


def test_a_class_that_has_grown_commoner_is_found():
    rng = np.random.RandomState(0)
    logits, noise = rng.randn(2, 1500, 4), rng.gumbel(size=(2, 1500, 4))
    fitted = TemperatureScaling().fit(logits[0], (logits + noise)[0].argmax(axis=1))
    y = (logits[1] + noise[1] + [0.6, 0, 0, 0]).argmax(axis=1)
    figures = calibration_report(logits[1], y, fitted, refit=False).to_dict()
    assert figures["checks"]["classes"] == "failed"
    assert figures["metrics"]["log_loss"]["before"]["estimate"] == pytest.approx(
        log_loss(y, softmax(logits[1], axis=1))
    )


def test_shipped_labels_are_matched_by_name():
    scores = np.array([[0.8, 0.2]] * 200)
    tags = pd.DataFrame({"a": np.arange(200) % 5 > 0, "b": np.arange(200) % 5 == 1})
    fitted = MultilabelCalibrator(IdentityCalibrator()).fit(scores, tags)
    for new, outcome in (tags[["b", "a"]], "keep"), (tags.assign(b=tags.a), "refit"):
        report = calibration_report(scores, new, fitted, refit=False)
        assert report.to_dict()["verdict"]["outcome"] == outcome
    with pytest.raises(ValueError, match="not for a matrix of labels"):
        calibration_report(scores, tags, by=tags.a)


def test_covariates_go_through_the_folds():
    logits, y, region = loans(2000, 4, drift=1.5, local=1.5)
    X = pd.DataFrame({"region": region, "logit": logits + 1.5})
    model = BNNCalibrator(covariates=["region"], max_iter=20, mc_samples=4)
    figures = calibration_report(X, y, model, by=region, compare=False).to_dict()
    [segment] = [each for each in figures["segments"] if each["flagged"]]
    assert (segment["segment"], segment["after"]["flagged"]) == ("=1+1", False)


def test_bad_arguments(shipped):
    logits, y, region = loans(100, 0)
    with pytest.raises(NotFittedError, match="Pass a fitted one"):
        calibration_report(logits, y, PlattScaling(), refit=False)
    with pytest.raises(ValueError, match="judges a fitted calibrator"):
        calibration_report(logits, y, refit=False)
    with pytest.raises(ValueError, match="not one of the classes"):
        calibration_report(logits, y + 1, shipped, refit=False)
    with pytest.raises(ValueError, match="by has"):
        calibration_report(logits, y, by=region[1:])


def test_several_columns_share_the_false_flags(shipped):
    logits, y, region = loans(3000, 3, -0.25, 1.2)
    by = pd.DataFrame({"<i>half</i>": np.arange(3000) % 2, "region": region})
    both, alone = (
        calibration_report(2 * logits, y, shipped, by=each, refit=False)
        for each in (by, by[["region"]])
    )
    segments, own = both.to_dict()["segments"], alone.to_dict()["segments"]
    assert [each["column"] for each in segments] == ["<i>half</i>"] * 2 + ["region"] * 6
    assert "column" not in own[0]
    assert [each["pvalue"] for each in segments[2:]] == [min(2 * s["pvalue"], 1) for s in own]
    assert "'=1+1' of 'region'" in str(both)
    assert "<i>" not in both.to_html()
    with pytest.raises(ValueError, match="Column 'short': by has 2"):
        calibration_report(logits, y, by={"region": region, "short": [1, 2]})


def test_a_calibrator_that_adds_nothing_is_told_from_one_that_helps(shipped):
    logits, y, _ = loans(3000, 3)
    idle = calibration_report(logits, y, PlattScaling().fit(*loans(3000, 1)[:2]), refit=False)
    assert idle.to_dict()["adds_nothing"]
    assert "PlattScaling adds nothing" in idle.to_dict()["verdict"]["reasons"]
    assert not calibration_report(2 * logits, y, shipped, refit=False).to_dict()["adds_nothing"]
    theirs = brier_score_loss(y, expit(logits))
    assert idle.to_dict()["sklearn_brier"]["before"] == pytest.approx(theirs)
    assert "twice scikit-learn's" in " ".join(str(idle).split())


@pytest.mark.parametrize("shape", [(60,), (60, 2)])
def test_rows_without_an_event_get_intervals_with_a_width(shape):
    rng = np.random.default_rng(0)
    scores, y = rng.uniform(0.01, 0.02, shape), np.zeros(shape, int)
    fitted = IdentityCalibrator(classes=[0, 1])
    fitted = MultilabelCalibrator(fitted) if y.ndim == 2 else fitted
    fitted.fit(scores, np.resize([0, 1, 1], shape))
    found = calibration_report(scores, y, fitted, refit=False).to_dict()["metrics"]
    assert found["log_loss"]["before"]["high"] > -0.05 * np.log(0.02)
    if y.ndim == 1:
        wilson = binomtest(60, 60).proportion_ci(method="wilson")
        assert list(found["accuracy"]["before"].values()) == pytest.approx([1, *wilson])
