"""``--by``, ``--model`` and ``--covariates``."""

import io
import json
from datetime import date
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from calib_bnn import BNNCalibrator, PlattScaling, __version__
from calib_bnn.persistence import load, save
from calib_bnn.report import calibration_report
from tests.cli.samples import applied

QUICK = {"max_iter": 20, "mc_samples": 4, "random_state": 0}
MONTHLY = "report", "new.csv", "--label", "label", "--model", "m.calib"


def loans(seed, n_rows=600, drift=0.0):
    rng = np.random.RandomState(seed)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n_rows).round(1),
            "grade": rng.choice(["1", "2", "X"], n_rows),
            "online": rng.rand(n_rows) < 0.5,
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.randint(0, 90, n_rows), "D"),
            "pd": expit(logits := rng.normal(-1, 1, n_rows)).round(4),
        }
    )
    logits += drift * (frame.grade == "1")
    return frame.assign(label=np.where(rng.rand(n_rows) < expit(logits), "yes", "no"))


@pytest.fixture
def fitted(shell):
    loans(0).to_csv("old.csv", index=False)
    shell.fit("old.csv", "--scores", "pd")
    loans(1).to_csv("new.csv", index=False)


@pytest.mark.usefixtures("fitted")
def test_a_monthly_job(shell):
    figures = shell.result(*MONTHLY, "--by", "day", "--fail-if-miscalibrated")
    assert figures["verdict"]["outcome"] == "keep"
    assert [each["segment"] for each in figures["segments"]] == ["2025-01", "2025-02", "2025-03"]
    proba = load("m.calib").predict_proba(loans(1)[["pd"]])
    assert figures["events"]["expected"]["after"] == pytest.approx(proba[:, 1].mean())

    loans(1, drift=1.5).iloc[:, ::-1].to_csv("new.csv", index=False)
    assert shell.run(*MONTHLY) == 0
    assert shell.out.startswith("Refit this calibrator")
    assert shell.run(*MONTHLY, "--by", "grade", "--fail-if-miscalibrated", "--json") == 3
    assert [each["flagged"] for each in json.loads(shell.out)["segments"]] == [True, False, False]


def test_a_model_without_names_and_weighted_rows(shell):
    old, new = loans(0), loans(1).assign(n=np.arange(600) % 3)
    save(model := PlattScaling().fit(old.pd.to_numpy(), (old.label == "yes") * 1.0), "m.calib")
    new.assign(label=(new.label == "yes") * 1)[["age", "pd", "n", "label"]].to_csv("new.csv")
    figures = shell.result(*MONTHLY, "--by", "age", "--weight", "n")
    proba = model.predict_proba(new.pd.to_numpy())[:, 1]
    assert figures["events"]["expected"]["after"] == pytest.approx(np.average(proba, weights=new.n))
    assert len(figures["segments"]) == 5


def test_a_saved_model_of_several_labels(shell):
    rows = np.arange(200) % 5
    tags = pd.DataFrame({"y_a": rows > 0, "y_b": rows < 2, "p_a": 0.8, "p_b": 0.4})
    tags.to_csv("new.csv", index=False)
    shell.fit("new.csv", "--method", "identity", label="y_a,y_b")
    figures = shell.result("report", "new.csv", "--label", "y_b,y_a", "--model", "m.calib")
    assert [(each["label"], each["share"]) for each in figures["labels"]] == [
        ("y_a", 0.8),
        ("y_b", 0.4),
    ]
    assert not figures["miscalibrated"]


@pytest.mark.usefixtures("fitted")
@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({}, "--method platt", "--method is for a new fit"),
        ({}, "--input-type logits", "was fitted on probabilities"),
        ({}, "-o m.calib", "would overwrite an input"),
        ({}, "--by label", "grouped by their outcome"),
        ({}, "--by region", "no column 'region' for --by"),
        ({"label": "maybe"}, "", "row 7, column 'label': the label 'maybe' (1 row) is none of"),
        ({"age": "old"}, "--by age", "row 7, column 'age': 'old' is not a number"),
        ({"day": "01/02/2025"}, "--by day", "row 7, column 'day': '01/02/2025' could have the day"),
    ],
)
def test_refusals(shell, change, options, words):
    new = pd.read_csv("new.csv", dtype=str)
    for column, cell in change.items():
        new.loc[5, column] = cell
    new.to_csv("new.csv", index=False)
    assert words in shell.refusal(*MONTHLY, *options.split())


def test_covariates_are_read_by_name_from_every_format(shell):
    old, names = loans(0, drift=1.5), ["grade", "age", "online", "day"]
    old.loc[3, ["age", "grade", "day"]] = None
    old.to_csv("old.csv", sep=";", decimal=",", index=False)
    command = "fit", "old.csv", "--label", "label", "-o", "m.calib", "--covariates", ",".join(names)
    assert "With --covariates, use bnn" in shell.refusal(*command, "--method", "platt")
    found = shell.result(*command, "--set", "max_iter=20", "--set", "mc_samples=4")["covariates"]
    assert found == {"grade": "category", "age": "number", "online": "category", "day": "date"}

    model = BNNCalibrator(covariates=names, **QUICK).fit(old[["pd", *names]], old.label)
    # Without an X, the grades look like numbers.
    new = loans(1, 90).query("grade != 'X'").iloc[:, ::-1]
    wanted = model.predict_proba(new[["pd", *names]])
    new.to_csv("new.csv", index=False)
    new.astype({"grade": float}).to_parquet("new.parquet")
    new.astype({"grade": int}).to_excel("new.xlsx", index=False)
    for table in "new.csv", "new.parquet", "new.xlsx":
        assert_allclose(applied(shell, table), wanted, atol=1e-6)
        assert "warning" not in shell.err
    assert shell.result(*MONTHLY)["events"]["expected"]["after"] == pytest.approx(
        wanted[:, 1].mean()
    )

    new.assign(grade="Y").to_csv("new.csv", index=False)
    applied(shell, "new.csv")
    assert "'Y', which fit did not see" in shell.err
    new.drop(columns="age").to_csv("new.csv", index=False)
    assert "lacks the covariate 'age'" in shell.refusal(*MONTHLY)


def test_covariates_of_a_model_from_python(shell):
    old = loans(0, drift=1.5).astype({"grade": "category"})
    X = old[["grade", "pd"]]
    save(model := BNNCalibrator(covariates=[0], **QUICK).fit(X, old.label), "m.calib")
    old.to_csv("new.csv", index=False)
    assert_allclose(applied(shell, "new.csv"), model.predict_proba(X))


def test_the_event_is_the_class_that_a_lone_column_scores(shell):
    frame = loans(0, 1200, drift=1.5).replace({"label": {"yes": "bad", "no": "good"}})
    frame[600:].to_csv("old.csv", index=False)
    (frame := frame[:600]).to_csv("new.csv", index=False)
    columns = "--scores", "pd", "--classes", "good,bad"
    shell.fit("old.csv", *columns)
    is_bad, fresh = frame.label == "bad", (*MONTHLY[:4], *columns, "--method", "identity")
    for command in (MONTHLY, (*fresh, "--set", "smoothing=false")):
        found = shell.result(*command, "--by", "grade")
        assert (found["events"]["class"], found["classes"]) == ("bad", ["bad", "good"])
        ratio = found["risk"]["before"]["observed_expected"]["estimate"]
        assert ratio == pytest.approx(is_bad.sum() / frame.pd.sum())
        assert_allclose(
            [s["observed"] for s in found["segments"]], is_bad.groupby(frame.grade).mean()
        )
    assert shell.result(*MONTHLY, "--event", "good")["events"]["class"] == "good"
    assert "one of two classes" in shell.refusal(*MONTHLY, "--event", "late")


def test_new_rows_may_be_counts_where_the_fit_had_a_sample(shell):
    loans(0).assign(n=1.5).to_csv("old.csv", index=False)
    shell.fit("old.csv", "--scores", "pd", "--weight", "n", "--weight-type", "sampling")
    pd.DataFrame({"pd": 0.1, "label": ["yes", "no"], "n": [3000, 7000]}).to_csv(
        "new.csv", index=False
    )
    found = shell.result(*MONTHLY, "--weight", "n", "--weight-type", "counts")
    assert (found["n_rows"], found["verdict"]["outcome"]) == (10_000, "refit")


def test_codes_that_look_like_numbers_can_be_declared(fitted, shell):
    frame = loans(1).assign(branch=100 + np.arange(600) % 30)
    frame.to_csv("new.csv", index=False)
    frame.astype({"branch": "category"}).to_parquet("new.parquet")
    for command in ((*MONTHLY, "--categorical", "branch"), ("report", "new.parquet", *MONTHLY[2:])):
        assert len(shell.result(*command, "--by", "branch")["segments"]) == 30


@pytest.mark.usefixtures("fitted")
def test_every_segment_column_is_judged_and_the_report_can_be_signed(shell):
    loans(1, drift=1.5).to_csv("new.csv", index=False)
    assert shell.run(*MONTHLY, "--by", "online", "--by", "grade", "--json", "-o", "r.html") == 0
    figures = json.loads(shell.out)
    assert ("grade", "1") in [
        (s["column"], s["segment"]) for s in figures["segments"] if s["flagged"]
    ]
    made = figures["provenance"]
    assert (made["date"], made["version"]) == (date.today().isoformat(), __version__)
    assert made["columns"] == {"scores": ["pd"], "labels": ["label"], "by": ["online", "grade"]}
    assert "input_type" not in made["settings"]["calibrator"]  # The user never stated one.
    hashes = {name: sha256(Path(name).read_bytes()).hexdigest() for name in ("new.csv", "m.calib")}
    assert {file["name"]: file["sha256"] for file in made["files"]} == hashes
    assert shell.run(*MONTHLY) == 0
    for text in shell.out, Path("r.html").read_text(encoding="utf-8"):
        assert all(part in text for part in [*hashes.values(), made["date"], "TemperatureScaling("])


@pytest.mark.usefixtures("fitted")
def test_a_file_that_changes_under_the_report_is_refused(shell, monkeypatch):
    def while_a_row_is_added(*arguments, **options):
        loans(2, 1).to_csv("new.csv", mode="a", header=False, index=False)
        return calibration_report(*arguments, **options)

    monkeypatch.setattr("calib_bnn.cli._report.calibration_report", while_a_row_is_added)
    assert shell.run(*MONTHLY) == 1
    assert "A file changed while it was being judged" in shell.err


@pytest.mark.usefixtures("fitted")
def test_a_label_file_has_a_hash_and_a_stream_has_none(shell, monkeypatch):
    loans(1).label.to_csv("y.txt", index=False)
    table = loans(1)[["pd"]].to_csv(index=False).encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(table)))
    made = shell.result("report", "-", "--label", "y.txt", "--model", "m.calib")["provenance"]
    assert made["files"][:2] == [
        {"role": "table", "name": "standard input", "sha256": None},
        {
            "role": "label",
            "name": "y.txt",
            "sha256": sha256(Path("y.txt").read_bytes()).hexdigest(),
        },
    ]
    Path("label").touch()  # The column of this name comes first.
    assert [file["role"] for file in shell.result(*MONTHLY)["provenance"]["files"]] == [
        "table",
        "model",
    ]


@pytest.mark.parametrize("classes", ["no,yes", "good,bad"])
def test_the_fitted_file_is_refused_in_any_form(shell, classes):
    frame = loans(0).replace({"label": dict(zip(["no", "yes"], classes.split(","), strict=True))})
    frame.to_csv("old.csv", index=False)
    shell.fit("old.csv", "--scores", "pd", "--classes", classes)
    frame.sort_values("age").astype({"pd": "float32"}).to_parquet("new.csv")
    assert "rows that the calibrator was fitted to" in shell.refusal(*MONTHLY)
