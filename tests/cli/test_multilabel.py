import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss

from calib_bnn import MultilabelCalibrator, PlattScaling, save
from tests.cli.samples import CODES, IDS, LOGITS, N, applied, read_rows

Y = (np.random.RandomState(1).rand(N, 3) < expit(LOGITS / 2 + [-1, 0, 1])).astype(int)
LABELS, SCORES = ["y_cat", "y_dog", "y_owl"], ["logit_cat", "logit_dog", "logit_owl"]
FIT = ["fit", "t.csv", "--label", "y_*", "-o", "m.calib"]


def table(y=Y, scores=LOGITS, labels=LABELS, names=SCORES):
    columns = zip([*labels, *names], [*y.T, *scores.T], strict=True)
    return pd.DataFrame({"id": IDS} | dict(columns))


def write(frame):
    frame.to_csv("t.csv", index=False)


def with_cell(column, value, frame=None):
    frame = (table() if frame is None else frame).astype(object)
    frame.loc[3, column] = value
    return frame


def pooled(y=Y, weights=None):
    return MultilabelCalibrator(random_state=0).fit(LOGITS, y, weights).predict_proba(LOGITS)


def test_scores_are_paired_with_labels_by_name(shell):
    write(table()[["logit_owl", *LABELS, "logit_cat", "id", "logit_dog"]])
    assert shell.result(*FIT)["score_columns"] == SCORES
    write(table()[["id", *SCORES[::-1]]])
    np.testing.assert_allclose(applied(shell, "t.csv"), pooled())
    assert read_rows()[0] == ["id", "p_y_cat", "p_y_dog", "p_y_owl"]
    write(table(names=["new_cat", "new_dog", "new_owl"]).iloc[:, ::-1])
    np.testing.assert_allclose(applied(shell, "t.csv", "--scores", "new_*"), pooled())


def test_a_method_is_fitted_to_each_label(shell):
    np.savez("t.npz", scores=LOGITS, labels=Y.astype(bool))
    np.save("new.npy", LOGITS)
    shell.result("fit", "t.npz", "--label", "labels", "--method", "platt", "-o", "m.calib")
    for found, x, y in zip(applied(shell, "new.npy").T, LOGITS.T, Y.T, strict=True):
        np.testing.assert_allclose(found, PlattScaling().fit(x, y).predict_proba(x)[:, 1])


def test_blank_cells_are_not_known_and_words_are_answers(shell):
    cells, y = np.array([["no", "Yes"], ["FALSE", "TRUE"], ["0", "1.0"]])[[0, 1, 2], Y], Y * 1.0
    cells[:40, 0], cells[5, 1], y[:40, 0], y[5, 1] = "", "NA", np.nan, np.nan
    weights = np.arange(N) % 3
    write(table(cells).assign(n=weights))
    shell.result(*FIT, "--weight", "n")
    assert "Not known: 41 of the 360 label cells" in shell.err
    np.testing.assert_allclose(applied(shell, "t.csv"), pooled(y, weights))


def test_a_calibrator_from_python_takes_bare_columns_in_order(shell):
    proba = expit(LOGITS[:, :2])
    save(calibrator := MultilabelCalibrator().fit(proba, Y[:, :2]), "m.calib")
    np.save("new.npy", proba)
    np.testing.assert_allclose(applied(shell, "new.npy"), calibrator.predict_proba(proba))


def test_a_label_is_no_formula(shell):
    write(table(labels=["=1+1", "@b", "-c"], names=["s1", "s2", "s3"]))
    shell.result("fit", "t.csv", "--label", "=1+1,@b,-c", "--scores", "s*", "-o", "m.calib")
    np.testing.assert_allclose(applied(shell, "t.csv"), pooled())
    assert read_rows()[0][-3:] == ["p_=1+1", "p_@b", "p_-c"]


ONE_HOT = np.eye(3, dtype=int)[CODES]
MIXED = np.column_stack([expit(LOGITS[:, 0]), LOGITS[:, 1:]])
MISSPELT = table(names=["s_dog", "s_cats", "s_owl"])


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (table(ONE_HOT), [], "one-hot classes or separate labels"),
        (with_cell(LABELS, "", table(ONE_HOT)), [], "add --multilabel"),
        (table(np.where(Y, "1", "")), [], "Write 0 where it does not apply"),
        (table().assign(y_owl=np.where(Y[:, 2], "1", "")), [], "no cell of 'y_owl' says"),
        (table().assign(y_owl=np.where(Y[:, 2], "1", "NA")), [], "is 1 or NaN and never 0"),
        (
            table(),
            ["--label", "y_cat,y_dog", "--scores", "logit_dog,logit_cat"],
            "'logit_dog' is named after another label",
        ),
        (with_cell("y_dog", -1), [], "row 5, column 'y_dog': '-1' is not a yes-or-no label"),
        (with_cell("logit_dog", ""), [], "row 5, column 'logit_dog': the cell is empty"),
        (with_cell("logit_dog", 1.5, table(scores=expit(LOGITS))), [], "359 of 360 cells look"),
        (table(scores=MIXED), [], "'logit_cat' looks like probabilities, but 'logit_dog'"),
        (table().assign(p_cat=0.1, p_dog=0.2, p_owl=0.3), [], "the scores could be"),
        (MISSPELT, [], "the header does not say which"),
        (MISSPELT, ["--scores", "s_*"], "'s_dog' is named after another label"),
        (table(), ["--scores", "logit_cat"], "--label gives 3 columns"),
        (table(), ["--classes", "a,b,c"], "--classes is for one class a row"),
        (table(), ["--input-type", "top_k"], "top_k is for one class a row"),
        (table(), ["--preserve-accuracy"], "Name a --method"),
        (table().assign(y_owl=""), ["--method", "platt"], "No row has 'y_owl' known"),
        (table(), ["--label", "y_cat", "--multilabel"], "gives one column"),
        (table(), ["--label", "y_cat,y_dgo"], "no column 'y_dgo' for --label"),
        (table(), ["--label", ""], "no column '' for --label"),
        (table().assign(tags=["cat", "dog", "cat;owl"] * 40), ["--label", "tags"], "several"),
    ],
)
def test_refusals(shell, frame, options, message):
    write(frame)
    assert message in shell.refusal(*FIT, *options)


def test_what_settles_an_ambiguous_table(shell):
    write(table(ONE_HOT))
    assert shell.result(*FIT, "--multilabel")["n_rows"] == len(Y)
    write(table().assign(y_owl=np.where(np.arange(len(Y)) < 3, "1", "NA")))
    assert shell.result(*FIT)["classes"] == ["y_cat", "y_dog", "y_owl"]


def test_report(shell):
    write(table())
    figures = shell.result("report", "t.csv", "--label", "y_*")
    assert [label["label"] for label in figures["labels"]] == LABELS
    loss = log_loss(Y.ravel(), expit(LOGITS).ravel())
    assert figures["metrics"]["log_loss"]["before"]["estimate"] == pytest.approx(loss)
    assert {method["name"] for method in figures["methods"]} == {
        "No calibration",
        "MultilabelCalibrator",
        "PlattScaling for each label",
        "IsotonicCalibrator for each label",
    }


def test_a_calibrator_that_paired_its_columns_by_name_is_applied_so(shell):
    scores, labels = table()[["logit_owl", "logit_cat", "logit_dog"]], table()[LABELS]
    model = MultilabelCalibrator().fit(scores, labels)
    save(model, "m.calib")
    scores.rename(columns=lambda name: name.replace("logit", "s")).to_csv("t.csv", index=False)
    assert_allclose(applied(shell, "t.csv", "--scores", "s_*"), model.predict_proba(scores))
    assert "'s_owl' for label 'y_owl'" in shell.err
