"""Which columns are taken for the scores, and for which classes."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from calib_bnn import TemperatureScaling, VectorScaling
from calib_bnn.persistence import load, save
from tests.cli.samples import (
    CODES,
    IDS,
    LOGITS,
    NAMES,
    NOISE,
    PROBA,
    N,
    applied,
    expected,
    frame,
    saved,
)

BOOKKEEPING = {
    "Unnamed: 0": range(N),
    "id": IDS,
    "customer": np.arange(N)[::-1] * 7 + 1000,
    "fold": np.arange(N) % 5,
    "sample_weight": np.abs(NOISE[:, 0]),
    "pred": LOGITS.argmax(axis=1),
    "text": "some, words",
}
NUMBERED = ["logit_0", "logit_1", "logit_2"]
MARGIN = LOGITS[:, 1] - np.logaddexp(LOGITS[:, 0], LOGITS[:, 2])
IS_SPAM = CODES == 1
SPAM = np.where(IS_SPAM, "spam", "ham")


@pytest.mark.parametrize(
    ("headers", "labels"),
    [
        (NAMES, NAMES),
        (["p_cat", "p_dog", "p_émeu"], NAMES),
        (["Prob Cat", "Prob Dog", "Prob Émeu"], NAMES),
        (["cat_score", "dog_score", "émeu_score"], NAMES),
        (["P(cat)", "dog logit", "is émeu"], NAMES),
        (["p_<=50K", "p_>50K", "p_?"], ["<=50K", ">50K", "?"]),
        (["p_A", "p_B", "p_a"], ["A", "B", "a"]),
        (NUMBERED, NAMES),
        (NUMBERED, [0, 1, 2]),
        (NUMBERED, [1, 2, 3]),
        (NUMBERED, [0.0, 1.0, 2.0]),
        (NUMBERED, ["007", "008", "010"]),
        (["p1", "p2", "p3"], [0, 1, 2]),
        (["s_-1", "s_2", "s_10"], [-1, 2, 10]),
        (["0", "1", "2"], [0, 1, 2]),
    ],
    ids=str,
)
@pytest.mark.parametrize("others", [{}, BOOKKEEPING], ids=["alone", "among others"])
def test_columns_in_any_order_find_their_classes(headers, labels, others, shell):
    table = frame(headers, labels=np.array(labels)[CODES], **others)
    shuffled = table[[headers[2], *others, headers[0], "label", headers[1]]]
    result = shell.fit(saved(shuffled))
    class_of = dict(zip(result["score_columns"], result["classes"], strict=True))
    assert class_of == dict(zip(headers, labels, strict=True))
    assert all(repr(str(name)) in shell.err for name in [*headers, *others])
    assert_allclose(applied(shell, saved(table)), expected())


@pytest.mark.parametrize("scores", [LOGITS, PROBA, (100 * PROBA).round()], ids=["z", "p", "%"])
def test_nameless_columns_follow_the_sorted_labels(scores, shell):
    others = {name: values for name, values in BOOKKEEPING.items() if name != "pred"}
    assert shell.fit(saved(frame("zyx", scores, **others)))["score_columns"] == list("zyx")
    assert_allclose(applied(shell, "in.csv"), expected(scores))


@pytest.mark.parametrize(
    ("headers", "scores", "labels"),
    [
        (NUMBERED, LOGITS, np.arange(3)),
        ([f"p_{n}" for n in NAMES], LOGITS, NAMES),
        (NAMES, PROBA, NAMES),
    ],
)
def test_class_without_a_row_keeps_its_column(headers, scores, labels, shell):
    table = frame(headers, scores, labels[CODES], **BOOKKEEPING)[CODES != 1]
    assert shell.fit(saved(table))["classes"] == list(labels)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (frame(NUMBERED).join(pd.DataFrame(PROBA).add_prefix("prob_")), "could be 'logit_0'.*; or"),
        (frame(NAMES, age=NOISE[:, 0]), "'age' could be further classes"),
        (frame("abc", age=NOISE[:, 0]), "cannot tell which"),
        (frame("ab", LOGITS[:, :2], id=range(N)), "has no score column among 'a', 'b'"),
        (frame("ab", LOGITS[:, :2], n=range(N)), "has no score column among 'a', 'b'"),
        (frame(["x1", "x2"], LOGITS[:, :2], x0=range(N)), "has no score column"),
        (frame(["rf", "svm"], expit(MARGIN[:, None] + NOISE), SPAM), "cannot tell which"),
        (frame(["score"], MARGIN.round()[:, None], SPAM).assign(age=NOISE[:, 0]), "cannot tell"),
        (frame(["score_a", "score_b"], MARGIN[:, None] + NOISE, SPAM), "not look like one model"),
        (
            frame(["svm"], MARGIN[:, None], SPAM, income=1e4 * NOISE[:, 0]),
            "'income', 'svm': .*not look like one model",
        ),
        (frame("ab", LOGITS[:, :2], income=1e4 * NOISE[:, 0]), "'income' varies over 100 times"),
        (frame(["s0", "s1", "s2"], age=NOISE[:, 0]), "cannot tell which of 'age', 's0'"),
        (pd.DataFrame({"id": range(N), "label": SPAM}), "no column of scores"),
        (frame(NAMES, labels=[*NAMES[CODES[1:]], "dgo"]), f"row {N + 1}, .*'dgo' .1 row."),
        (frame(NUMBERED, labels=[7, *CODES[1:]]), "row 2, column 'label': the label '7'"),
        (frame(NUMBERED, labels=["", *CODES[1:]]), "row 2, column 'label': the label is missing"),
        (frame("abc", labels=np.array(["x", "y", "NA"])[CODES]), "looks like a missing value"),
        (frame("abc", labels=np.array(["x", "y", "X"])[CODES]), "only in case"),
        (frame(NUMBERED, labels=NAMES[::-1][CODES]), "--classes='émeu,dog,cat'"),
        (frame(["score"], -MARGIN[:, None], SPAM), "--classes='spam,ham'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguity_is_an_error(table, message, shell):
    assert re.search(message, shell.refusal(*shell.fit_command(saved(table)))), shell.err


def test_options_settle_it(shell):
    table = frame(NUMBERED, labels=NAMES[::-1][CODES], n=1 + CODES)
    saved(table.join(pd.DataFrame(PROBA).add_prefix("prob_")))
    shell.fit("in.csv", "--scores", "Logit_*", "--classes", "émeu,dog,cat", "--weight", "n")
    assert_allclose(applied(shell, "in.csv")[:, ::-1], expected(weights=1 + CODES))
    assert "twice" in shell.refusal(*shell.fit_command("in.csv", "--scores", "logit_0,label"))
    wrong = ["--scores", "logit", "--classes", "cat,dog,owl"]
    assert "'émeu'" in shell.refusal(*shell.fit_command("in.csv", *wrong))


@pytest.mark.parametrize(
    ("header", "scores", "labels"),
    [
        ("score", MARGIN, SPAM),
        ("svm", MARGIN, 2 * IS_SPAM - 1),
        ("p_spam", expit(MARGIN), SPAM),
        ("p_ham", expit(-MARGIN), SPAM),
        ("logit_0", -MARGIN, IS_SPAM.astype(int)),
        ("logit_0", MARGIN, IS_SPAM.astype(int)),
        ("prob", expit(MARGIN), IS_SPAM),
        ("p_no", expit(-MARGIN), np.where(IS_SPAM, "yes", "no")),
        ("p_negative", expit(-MARGIN), IS_SPAM.astype(int)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lone_column_is_the_score_of_the_class_it_names(header, scores, labels, shell):
    features = {"x1": NOISE[:, 0], "x2": NOISE[:, 1]} if header != "svm" else {}
    shell.fit(saved(frame([header], scores[:, None], labels, id=range(N), **features)))
    proba = applied(shell, "in.csv")
    assert_allclose(proba, expected(MARGIN, IS_SPAM), atol=1e-6)
    assert_allclose(load("m.calib").predict_proba(pd.DataFrame({header: scores})), proba)


def test_hard_votes_are_preferred_to_a_feature(shell):
    votes = np.column_stack([MARGIN < 0, MARGIN >= 0]).astype(int)
    table = frame(["p_ham", "p_spam"], votes, SPAM, age=NOISE[:, 0])
    assert shell.fit(saved(table))["score_columns"] == ["p_ham", "p_spam"]


def test_columns_named_true_and_false(shell):
    table = frame(["p_true", "p_false"], expit(np.outer(MARGIN, [1, -1])), IS_SPAM)
    assert shell.fit(saved(table))["classes"] == [True, False]


@pytest.mark.parametrize("labels", [IS_SPAM, IS_SPAM.astype(int)], ids=["flags", "numbers"])
@pytest.mark.parametrize("headers", [["logit_yes", "logit_no"], ["positive", "negative"]], ids=str)
def test_yes_and_no_stand_for_one_and_zero(headers, labels, shell):
    scores = np.column_stack([MARGIN + NOISE[:, 0], NOISE[:, 0]])
    table = frame(headers, scores, labels, **{"No.": range(N)})
    assert shell.fit(saved(table))["score_columns"] == headers
    assert_allclose(applied(shell, "in.csv"), expected(MARGIN, IS_SPAM), atol=1e-6)


def test_array_of_a_network_with_one_output(shell):
    np.savez("in.npz", logits=MARGIN[:, None], label=IS_SPAM)
    shell.fit("in.npz")
    assert_allclose(applied(shell, "in.npz"), expected(MARGIN, IS_SPAM))


@pytest.mark.parametrize(
    ("headers", "scores", "labels", "typo"),
    [
        (NUMBERED, PROBA, CODES, 1.5),
        (NUMBERED, 100 * PROBA, CODES, -3),
        (["score"], expit(MARGIN[:, None]), SPAM, 85),
    ],
    ids=["probabilities", "percentages", "lone"],
)
def test_one_typo_does_not_turn_probabilities_into_logits(headers, scores, labels, typo, shell):
    table = frame(headers, scores, labels)
    table.loc[7, headers[-1]] = typo
    message = shell.refusal(*shell.fit_command(saved(table)))
    assert f"row 9, column {headers[-1]!r}: {typo} is not from 0 to" in message
    assert shell.fit("in.csv", "--input-type", "logits")["input_type"] == "logits"


@pytest.mark.parametrize(
    ("input_type", "form"), [("log_probabilities", np.log), ("percent", lambda p: 100 * p)]
)
def test_the_labels_show_what_a_lone_column_holds(input_type, form, shell):
    result = shell.fit(saved(frame(["score"], form(expit(MARGIN[:, None])), SPAM)))
    assert result["input_type"] == input_type
    assert_allclose(applied(shell, "in.csv"), expected(expit(MARGIN), SPAM), atol=1e-6)


def test_apply_asks_when_a_score_column_is_missing(shell):
    shell.fit(saved(frame(NUMBERED)))
    saved(frame(["b", "a", "logit_2"]))
    message = shell.refusal("apply", "m.calib", "in.csv", "-o", "out.csv")
    assert "lacks the score columns 'logit_0', 'logit_1'" in message
    assert_allclose(applied(shell, "in.csv", "--scores", "b,a,logit_2"), expected())


@pytest.mark.parametrize(
    ("headers", "further"), [(NUMBERED, "logit_3"), ([f"s_{name}" for name in NAMES], "s_owl")]
)
def test_apply_refuses_a_column_for_a_further_class(headers, further, shell):
    shell.fit(saved(frame(headers)))
    new = saved(frame(headers, **{further: NOISE[:, 0]}))
    assert f"no class for {further!r}" in shell.refusal("apply", "m.calib", new, "-o", "out.csv")
    assert_allclose(applied(shell, new, "--scores", ",".join(headers)), expected())


def test_apply_matches_a_calibrator_from_python_by_class(shell):
    order = [2, 0, 1]
    calibrator = VectorScaling(classes=NAMES[order]).fit(LOGITS[:, order], NAMES[CODES])
    save(calibrator, "m.calib")
    proba = calibrator.predict_proba(LOGITS[:, order])
    assert_allclose(applied(shell, saved(frame(NAMES, id=IDS))), proba)
    assert_allclose(applied(shell, saved(frame(NUMBERED, LOGITS[:, order], id=IDS))), proba)
    save(TemperatureScaling().fit(MARGIN, SPAM), "m.calib")
    saved(frame(["p_ham"], -MARGIN[:, None]))
    assert "score of class 'ham'" in shell.refusal("apply", "m.calib", "in.csv", "-o", "out.csv")
