"""The input rules through the commands, and what passes through ``apply``."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit

import calib_bnn as cb
from tests.cli.samples import CODES, LOGITS, N, applied, expected, frame, read_rows
from tests.common import events, loss_over_truth, near_copies

Z, Y = events(1000, level=-1)
HEADERS = ["logit_0", "logit_1", "logit_2"]


def test_a_falling_scorecard(shell):
    pd.DataFrame({"points": (600 - 29 * Z).round(), "label": Y}).to_csv("in.csv", index=False)
    shell.fit("in.csv", "--method", "beta", "--scores", "points")
    assert "warning" not in shell.err
    assert loss_over_truth(applied(shell, "in.csv"), Z) < 1.01


@pytest.mark.parametrize("classes", [[], ["--classes", "1,0"]])
@pytest.mark.parametrize(
    ("input_type", "form"),
    [
        ("percent", lambda z: 100 * expit(z)),
        ("percent", lambda z: [f"{100 * p}%" for p in expit(z)]),
        ("log_probabilities", log_expit),
    ],
)
def test_other_forms_of_a_probability(shell, input_type, form, classes):
    pd.DataFrame({"score": form(-Z if classes else Z), "label": Y}).to_csv("in.csv", index=False)
    assert shell.fit("in.csv", "--input-type", input_type, *classes)["input_type"] == input_type
    assert_allclose(applied(shell, "in.csv"), expected(expit(Z), Y), atol=1e-9)
    assert "warning" not in shell.err


def test_sampling_weights(shell):
    weights = np.where(Y, 1, 25)
    pd.DataFrame({"score": Z, "w": weights, "label": Y}).to_csv("in.csv", index=False)
    options = ["--weight", "w", "--method", "platt"]
    shell.fit("in.csv", *options, "--weight-type", "counts")
    assert "--weight-type sampling" in shell.err
    assert shell.fit("in.csv", *options)["n_observations"] == 1000
    assert "warning" not in shell.err
    model = cb.PlattScaling(weight_type="sampling").fit(Z, Y, weights)
    assert_allclose(applied(shell, "in.csv"), model.predict_proba(Z))


@pytest.mark.parametrize("name", [str, lambda patient: f"9007199254740992{patient:04}"])
def test_groups_in_fit_and_report(shell, name):
    scores, labels, patients = near_copies(Z[:200], Y[:200])
    table = pd.DataFrame({"patient": map(name, patients), "score": scores, "label": labels})
    table.to_csv("in.csv", index=False)
    counted = shell.fit("in.csv", "--groups", "patient")["n_observations"]
    assert counted == pytest.approx(200, rel=0.05)
    assert f"Independent observations: {counted}." in shell.err
    report = "report", "in.csv", "--label", "label", "--groups", "patient", "--model", "m.calib"
    table.assign(score=table.score + 0.01).to_csv("in.csv", index=False)
    assert shell.result(*report)["n_observations"] == pytest.approx(counted, rel=0.05)


def test_bad_groups_are_refused(shell):
    table = pd.DataFrame({"patient": ["a", "b", "", "c"], "score": Z[:4], "label": [0, 1, 0, 1]})
    table.to_csv("in.csv", index=False)
    for column, message in ("patient", "group is missing"), ("label", "--groups names the label"):
        assert message in shell.refusal(*shell.fit_command("in.csv", "--groups", column))


def test_a_padding_label_is_refused_unless_it_is_named(shell):
    frame(["a", "b", "c"], labels=np.where(CODES == 0, -100, CODES)).to_csv("in.csv", index=False)
    assert "usually marks padding" in shell.refusal(*shell.fit_command("in.csv", "--scores=a,b,c"))
    shell.fit("in.csv", "--scores=a,b,c", "--classes=-100,1,2")
    assert_allclose(applied(shell, "in.csv"), expected())


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(7, 7 + 2 * N, 2, name="row"),
        pd.date_range("2020", periods=N, tz="Europe/Paris"),
        pd.MultiIndex.from_product([["a", "b"], range(N // 2)], names=["site", None]),
    ],
    ids=["range", "dates", "levels"],
)
@pytest.mark.parametrize("options", [[], ["--keep-scores"]])
def test_parquet_passes_through_as_it_was(shell, index, options):
    frame(HEADERS).to_csv("fit.csv", index=False)
    shell.fit("fit.csv")
    others = {
        "account": pd.array([2**60 + 1, None] * (N // 2), dtype="Int64"),
        "grade": pd.Categorical(["B", "A"] * (N // 2), categories=["C", "B", "A"], ordered=True),
        "history": [[1.0, 2.0]] * (N - 2) + [[3.0], None],
        "address": [{"floor": 3, "tags": ["x"]}] * N,
    }
    frame(HEADERS, LOGITS.astype(np.float32), **others).set_axis(index).to_parquet("in.parquet")
    shell.result("apply", "m.calib", "in.parquet", "-o", "out.parquet", *options)
    given, out = pd.read_parquet("in.parquet"), pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(out.iloc[:, :-3], given.drop(columns=[] if options else HEADERS))
    assert_allclose(out.iloc[:, -3:], expected(), atol=1e-6)


def test_scores_in_a_list_are_kept_as_a_list(shell):
    table = pa.table({"logits": LOGITS.tolist(), "label": CODES})
    pq.write_table(table, "in.parquet")
    shell.fit("in.parquet")
    shell.result("apply", "m.calib", "in.parquet", "-o", "out.parquet", "--keep-scores")
    assert pq.read_table("out.parquet").select([0, 1]).to_pylist() == table.to_pylist()


def test_kept_scores_do_not_clash_with_the_probabilities(shell):
    frame(["p_0", "p_1"], expit(np.c_[-Z, Z]).round(3), Y).to_csv("in.csv", index=False)
    shell.fit("in.csv")
    shell.result("apply", "m.calib", "in.csv", "-o", "out.csv", "--keep-scores")
    assert [row[:3] for row in read_rows()] == read_rows("in.csv")
    assert read_rows()[0][3:] == ["calibrated_p_0", "calibrated_p_1"]
