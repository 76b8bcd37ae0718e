"""Files that hold the predicted class and the confidence in it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss

from calib_bnn import PlattScaling
from tests.cli.samples import applied, expected, saved
from tests.common import events, overconfident

Z, Y = events(400, level=-0.5, signal=2)
ANSWERS = np.array(["no", "yes"])
PYCARET = pd.DataFrame(
    {
        "sex": np.arange(400) % 2,
        "label": Y,
        "prediction_label": 1 * (Z > 0),
        "prediction_score": expit(abs(Z)),
    }
)
WEKA = pd.DataFrame(
    {
        "inst#": range(1, 401),
        "label": np.array(["1:no", "2:yes"])[Y],
        "predicted": np.array(["1:no", "2:yes"])[1 * (Z > 0)],
        "error": np.where((Z > 0) == Y, "", "+"),
        "prediction": expit(abs(Z)),
    }
)


@pytest.mark.parametrize(
    "table",
    [
        PYCARET,
        WEKA,
        pd.DataFrame(
            {"label": ANSWERS[Y], "pred": ANSWERS[1 * (Z > 0)], "conf": 100 * expit(abs(Z))}
        ),
        PYCARET.assign(prediction_score=expit(Z)),
        PYCARET.assign(prediction_label=np.char.add("LABEL_", (1 * (Z > 0)).astype(str))),
        PYCARET.assign(prediction_label=np.where(Z > 0, "POSITIVE", "NEGATIVE")),
        PYCARET.assign(
            prediction_label=1 * (Z > -2), prediction_score=expit(np.where(Z > -2, Z, -Z))
        ),
    ],
    ids=["PyCaret", "Weka", "percent", "one class's score", "LABEL_1", "POSITIVE", "threshold"],
)
def test_two_classes_each_get_their_probability(table, shell):
    shell.fit(saved(table))
    new = saved(table.drop(columns="label"))
    assert_allclose(applied(shell, new), expected(expit(Z), Y), atol=1e-6)


@pytest.mark.parametrize("is_winner", [False, True])
def test_a_long_sorted_file_is_judged_whole(is_winner, shell):
    z, y = events(80_000, level=2)
    z, y = z[np.argsort(y)], np.sort(y)
    table = pd.DataFrame(
        {"label": y, "pred": 1 * (z > 0), "score": expit(abs(z) if is_winner else z)}
    )
    shell.fit(saved(table))
    assert_allclose(applied(shell, saved(table[:50])), expected(expit(z), y)[:50], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"prediction_label": np.where(Z > 0, "spam", "ham")}, [], "not named as the labels are"),
        ({"label": Y + 1}, ["--predicted", "prediction_label"], "not named as the labels are"),
        ({"prediction_label": ["?", *(1 * (Z[1:] > 0))]}, [], "row 2, column 'prediction_label'"),
        ({"prediction_label": [-1, *(1 * (Z[1:] > 0))]}, [], "row 2, column 'prediction_label'"),
        ({"prediction_score": abs(Z)}, [], "could be the confidence"),
        ({"prediction_score": abs(2 * expit(Z) - 1)}, [], "could be the confidence"),
        (
            {"prediction_score": abs(2 * expit(Z) - 1)},
            ["--predicted", "prediction_label"],
            "is not the probability of the predicted class",
        ),
        ({"label": [7, *Y[1:]]}, [], "row 2, column 'label'"),
    ],
)
def test_classes_that_do_not_match_are_refused(change, options, words, shell):
    assert words in shell.refusal(*shell.fit_command(saved(PYCARET.assign(**change)), *options))


def test_python_is_told_how_to_convert_both_columns():
    with pytest.raises(ValueError, match=r"np.where\(predicted == 1"):
        PlattScaling().fit(PYCARET[["prediction_label", "prediction_score"]], Y)


def test_the_report_can_judge_each_predicted_class(shell):
    options = "--method", "temperature", "--by", "prediction_label"
    report = shell.result("report", saved(PYCARET), "--label", "label", *options)
    loss = report["metrics"]["log_loss"]["before"]["estimate"]
    assert loss == pytest.approx(log_loss(Y, expit(Z)))


def test_more_classes_get_the_probability_that_the_winner_is_correct(shell):
    _, labels, proba = overconfident(800, 3)
    names, winners, confidence = np.array(["cat", "dog", "eel"]), proba.argmax(1), proba.max(1)
    table = pd.DataFrame({"label": names[labels], "predicted": names[winners], "score": confidence})
    shell.fit(saved(table[:400]))
    wanted = expected(confidence[:400], (labels == winners)[:400])
    assert_allclose(applied(shell, "in.csv"), wanted, atol=1e-6)
    assert "'p_wrong', 'p_correct'" in shell.err
    report = shell.result("report", saved(table[400:]), "--label", "label", "--model", "m.calib")
    assert report["events"]["observed"] == pytest.approx(np.mean((labels == winners)[400:]))


def test_a_column_whose_name_does_not_tell_must_be_named(shell):
    table = saved(PYCARET.rename(columns={"prediction_label": "result"}))
    assert "such as 'result' holds" in shell.refusal(*shell.fit_command(table))
    shell.fit(table, "--predicted", "result")
    assert_allclose(applied(shell, table), expected(expit(Z), Y), atol=1e-6)


def test_a_label_that_says_whether_the_winner_was_right_is_left_alone(shell):
    is_right = 1 * ((Z > 0) == Y)
    shell.fit(saved(PYCARET.assign(label=is_right)))
    assert_allclose(applied(shell, "in.csv"), expected(expit(abs(Z)), is_right), atol=1e-6)
