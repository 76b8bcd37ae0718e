import json
from hashlib import sha256
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss

from calib_bnn import (
    HistogramBinning,
    IdentityCalibrator,
    PlattScaling,
    TemperatureScaling,
)
from calib_bnn.report import calibration_report
from tests.common import events, near_copies

RNG = np.random.RandomState(1)
TRUE_LOGITS = 1.5 * RNG.randn(1000, 4)
Y = np.array([RNG.choice(4, p=p) for p in softmax(TRUE_LOGITS, axis=1)])
NAMES = np.array(["<script>alert(1)</script>", "=1+1", "$x^$ & \\frac", "猫"])


def report(X, y=Y, calibrator=None, **options):
    return calibration_report(X, y, calibrator or TemperatureScaling(), compare=False, **options)


@pytest.fixture(scope="module")
def overconfident():
    return report(pd.DataFrame(3 * TRUE_LOGITS, columns=NAMES), NAMES[Y])


def test_figures_agree_with_scikit_learn_and_the_generator(overconfident):
    figures = json.loads(json.dumps(overconfident.to_dict(), allow_nan=False))
    before, metrics = softmax(3 * TRUE_LOGITS, axis=1), figures["metrics"]
    for name, value in {
        "log_loss": log_loss(Y, before),
        "brier": brier_score_loss(Y, before, scale_by_half=False),
        "accuracy": accuracy_score(Y, before.argmax(axis=1)),
    }.items():
        assert metrics[name]["before"]["estimate"] == pytest.approx(value)
        assert metrics[name]["before"]["low"] < value < metrics[name]["before"]["high"]
    best = log_loss(Y, softmax(TRUE_LOGITS, axis=1))
    assert metrics["log_loss"]["after"]["estimate"] == pytest.approx(best, abs=0.005)
    assert metrics["accuracy"]["change"] == {"estimate": 0, "low": 0, "high": 0}
    assert figures["verdict"]["outcome"] == "helps"
    assert "is overconfident" in figures["verdict"]["reasons"]
    assert str(overconfident).startswith("Calibrate these scores")


@pytest.mark.parametrize(
    ("scale", "calibrator", "outcome", "words"),
    [
        (1, IdentityCalibrator(), "not_needed", "Leave these scores alone"),
        (0.4, TemperatureScaling(), "helps", "is underconfident"),
        (2, IdentityCalibrator(), "unclear", "no clear gain"),
        # On its own rows this map would look excellent.
        (1, HistogramBinning(n_bins=400, smoothing=False), "harms", "Do not use"),
    ],
)
def test_verdict(scale, calibrator, outcome, words):
    verdict = report(scale * TRUE_LOGITS, Y, calibrator).to_dict()["verdict"]
    assert verdict["outcome"] == outcome
    assert words in verdict["headline"] + verdict["reasons"]
    assert not hasattr(calibrator, "classes_")


def test_worst_class_and_best_method_are_found():
    X = TRUE_LOGITS + np.array([0, 0, 2, 0])
    figures = calibration_report(X, Y, IdentityCalibrator()).to_dict()
    worst = figures["worst_classes"][0]
    assert (worst["class"], worst["n_rows"]) == (2, np.sum(Y == 2))
    names = [method["name"] for method in figures["methods"]]
    assert set(names[:2]) == {"BNNCalibrator", "StructuredScaling"}  # They can move one class.
    assert {"TemperatureScaling", "SplineCalibrator", "IsotonicCalibrator"} < set(names)
    assert f"{names[0]} does lower the log loss" in figures["verdict"]["reasons"]


def test_weights_are_counts():
    scores, y, counts = [0.9, 0.9, 0.2, 0.2, 0.5], [1, 0, 1, 0, 1], [70, 30, 40, 60, 0]
    weighted = report(scores, y, sample_weight=counts)
    assert weighted.to_dict() == report(np.repeat(scores, counts), np.repeat(y, counts)).to_dict()
    assert weighted.to_html().count("<img") == 3


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture(scope="module")
def page(overconfident, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    overconfident.save(path, title="<b>{{ 1 }}</b>")
    return Page(path.read_text(encoding="utf-8"))


def test_page_is_self_contained_and_names_stay_text(page, overconfident):
    assert {*NAMES, "<b>{{ 1 }}</b>", overconfident.verdict} <= set(page.text)
    assert page.text[page.text.index("=1+1") - 1] == "“"
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert [source[:18] for source in sources] == ["data:image/svg+xml"] * 4


def test_page_puts_the_figures_in_their_cells(page):
    cells = [text.strip() for text in page.text if text.strip()]
    before, _, after, _, word, change = cells[cells.index("Log loss") + 1 :][:6]
    assert before == f"{log_loss(Y, softmax(3 * TRUE_LOGITS, axis=1)):.4f}"
    assert float(after) == pytest.approx(log_loss(Y, softmax(TRUE_LOGITS, axis=1)), abs=0.005)
    assert (word, float(change)) == (
        "better",
        pytest.approx(float(after) - float(before), abs=2e-4),
    )
    assert cells[cells.index("猫") + 5 :][:2] == [str(np.sum(Y == 3)), f"{np.mean(Y == 3):.1%}"]


def test_notebook_shows_the_same_page_in_a_frame(overconfident, monkeypatch):
    monkeypatch.setattr(overconfident, "to_html", lambda: '<p title="&lt;">')
    ((tag, attributes),) = Page(overconfident._repr_html_()).tags
    assert (tag, attributes["srcdoc"]) == ("iframe", '<p title="&lt;">')


def test_a_report_can_name_the_files_behind_it(overconfident, tmp_path):
    (path := tmp_path / "scores.csv").write_bytes(b"abc")
    signed = overconfident.with_sources({"table": path})
    assert sha256(b"abc").hexdigest() in str(signed)
    assert signed.to_dict()["provenance"]["columns"] == {"scores": list(NAMES)}
    assert overconfident.to_dict()["provenance"]["files"] == []


def test_bad_arguments():
    with pytest.raises(ValueError, match="at least 5 rows"):
        report(TRUE_LOGITS[:4], Y[:4])
    with pytest.raises(TypeError, match="pass its held-out scores"):
        report(TRUE_LOGITS, Y, LogisticRegression())


def test_two_classes_are_told_in_events():
    scores, labels = events(2000, level=-6)
    result = report(scores + 2, labels, PlattScaling())
    rates = expit(scores + 2).mean(), labels.mean()
    found = result.to_dict()["events"]
    assert (found["expected"]["before"], found["observed"]) == pytest.approx(rates)
    assert f"in {rates[0]:.1%} of cases, and it was observed in {rates[1]:.2%}" in " ".join(
        str(result).split()
    )
    assert "confiden" not in str(result) + " ".join(Page(result.to_html()).text)


@pytest.mark.parametrize("is_named", [True, False])
def test_related_rows_are_held_out_together_and_counted_once(is_named):
    margins, labels = events(150)
    scores, outcomes, patients = near_copies(margins, labels)
    rows, groups = (scores, patients) if is_named else (margins[patients], None)
    result = report(rows, outcomes, HistogramBinning(n_bins=50), groups=groups, by=patients % 2)
    figures = result.to_dict()
    assert (figures["n_rows"], figures["n_observations"]) == (750, pytest.approx(150, rel=0.05))
    # Fifty bins would know a row's label from its copies.
    assert figures["metrics"]["log_loss"]["change"]["estimate"] > 0
    assert not figures["miscalibrated"]
    for shown in (str(result), result.to_html()):
        assert f"Independent observations: {figures['n_observations']}." in shown


def test_too_few_groups_for_the_folds_are_refused():
    with pytest.raises(ValueError, match=r"at least 5 groups.*got 3"):
        report(TRUE_LOGITS, groups=np.arange(1000) % 3)


@pytest.mark.parametrize("weight_type", ["counts", "sampling"])
def test_exact_scores_of_sampled_rows_gain_nothing(weight_type, recwarn):
    scores, labels = events(6000, level=-3)
    kept = (labels == 1) | (np.arange(6000) % 40 == 0)
    options = {"sample_weight": np.where(labels[kept], 1, 40), "weight_type": weight_type}
    figures = report(scores[kept], labels[kept], HistogramBinning(), **options).to_dict()
    assert figures["verdict"]["outcome"] != "helps"
    assert len(recwarn) == (weight_type == "counts")
    if weight_type == "sampling":
        assert figures["n_rows"] == kept.sum()
        assert figures["metrics"]["positive_ece"]["before"]["pvalue"] > 0.05


@pytest.mark.parametrize(
    ("scores", "labels", "words"),
    [
        ([0.9, 0.8, 0.3, 0.2, 0.6, 0.7] * 2, [1, 1, 0, 0, 1, 1] * 2, "too few rows"),
        (np.linspace(0.001, 0.003, 300), [0] * 300, "too few events"),
    ],
)
def test_too_little_evidence_gives_no_advice(scores, labels, words):
    verdict = report(scores, labels).to_dict()["verdict"]
    assert verdict["outcome"] == "unclear"
    assert words in verdict["headline"]
