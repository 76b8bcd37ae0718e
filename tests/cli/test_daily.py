"""``update`` and ``monitor``, as a daily job runs them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.frozen import FrozenEstimator

from calib_bnn import OnlineCalibrator, load
from calib_bnn.cli import _update
from tests.online.common import date, rows

UPDATE = "update", "m.calib", "day.csv", "--label", "label"
MONITOR = "monitor", "day.csv", "--state", "s.calib"
WATCH = *MONITOR, "--model", "m.calib", "--label", "label"


def write(day, shift=0.0, n_rows=300, name="day.csv"):
    margins, labels = rows(n_rows, shift, day)
    table = pd.DataFrame({"logit": margins, "label": np.array(["no", "yes"])[labels]})
    table["day"], table["site"] = str(date(day)), np.array(["=east", "west"])[table.index % 2]
    table.to_csv(name, index=False)
    return table


@pytest.fixture
def fitted(shell):
    write(0, n_rows=2000)
    shell.fit("day.csv")
    return shell


def test_update_equals_partial_fit(fitted):
    expected = OnlineCalibrator(FrozenEstimator(load("m.calib")), random_state=0)
    for day in (1, 2, 5):
        table = write(day, 1.5)
        fitted.result(*UPDATE, "--time", "day")
        expected.partial_fit(table[["logit"]], table["label"], time=table["day"])
    fitted.result("apply", "m.calib", "day.csv", "-o", "out.csv")
    found = pd.read_csv("out.csv")["p_yes"]
    np.testing.assert_allclose(found, expected.predict_proba(table[["logit"]])[:, 1], atol=1e-6)
    assert np.abs(found - expit(table["logit"] / 2 + 1.5)).mean() < 0.05


def test_the_same_rows_are_refused_in_any_form(fitted):
    assert "count them twice" in fitted.refusal(*UPDATE)
    table = write(1)
    fitted.result(*WATCH)
    fitted.result(*UPDATE)
    for again in (table, table[::-1].round(4), table[10:]):
        again.to_csv("day.csv", sep=";", index=False)
        assert "count them twice" in fitted.refusal(*UPDATE)
        assert "count them twice" in fitted.refusal(*WATCH)
    assert "fitted to" in fitted.refusal("report", *UPDATE[2:], "--model", "m.calib")


def test_equal_rows_of_another_day_are_new(fitted):
    for day in ("30/01/2025", "01/02/2025"):
        Path("day.csv").write_text(f"logit,label,day\n-2.5,no,{day}\n")
        fitted.result(*UPDATE, "--time", "day")
    assert "count them twice" in fitted.refusal(*UPDATE, "--time", "day")


def test_a_panel_with_the_same_outcomes_on_another_day_is_new(fitted):
    table = write(1)
    fitted.result(*UPDATE, "--time", "day")
    table.assign(day="2025-01-03").to_csv("day.csv", index=False)
    fitted.result(*WATCH, "--time", "day")
    fitted.result(*UPDATE, "--time", "day")


def test_the_first_of_january_settles_no_order(fitted):
    Path("day.csv").write_text("logit,label,day\n-2.5,no,01/01/2025\n")
    fitted.result(*UPDATE, "--time", "day")
    Path("day.csv").write_text("logit,label,day\n-2.5,no,01/02/2025\n")
    assert "day or the month first" in fitted.refusal(*UPDATE, "--time", "day")
    assert "a score or the label" in fitted.refusal(*UPDATE, "--time", "logit")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1.5,maybe,2025-01-03", "none of the calibrator's classes"),
        ("NaN,no,2025-01-03", "logit"),
        ("1.5,no,", "the time is missing"),
        ("1.5,no,2020-01-03", "--max-delay"),
    ],
)
def test_a_bad_file_leaves_the_model_as_it_was(fitted, row, message):
    write(1)
    fitted.result(*UPDATE, "--time", "day")
    Path("day.csv").write_text(f"logit,label,day\n-1,no,2025-01-03\n{row}\n")
    assert message in fitted.refusal(*UPDATE, "--time", "day")


def test_two_updates_at_once_lose_nothing(fitted, monkeypatch):
    def interrupted(*arguments, updated=_update._updated):
        Path("m.calib").write_bytes(b"another job's")
        return updated(*arguments)

    write(1)
    monkeypatch.setattr(_update, "_updated", interrupted)
    assert fitted.run(*UPDATE) == 1
    assert Path("m.calib").read_bytes() == b"another job's"


def test_a_guarantee_is_not_silently_lost(shell):
    write(0, n_rows=2000)
    shell.fit("day.csv", "--max-error", "0.2")
    write(1)
    assert "guarantee" in shell.refusal(*UPDATE)


def test_monitor_exits_with_3_once_the_labels_have_moved(fitted):
    codes = []
    for day in range(1, 6):
        write(day, 1.5 * (day >= 4))
        codes.append(fitted.run(*WATCH, "--time", "day", "--by", "site", "--json"))
    assert codes == [0, 0, 0, 3, 3]
    strongest = json.loads(fitted.out)["changes"][0]
    assert (strongest["label"], strongest["since"]) == ("yes", "2025-01-05")
    assert strongest["size"] == pytest.approx(1.5, abs=0.4)
    assert load("s.calib").alarm_
    assert fitted.run(*MONITOR, "--model", "m.calib", "--reference", "day.csv") == 3
    assert "came with --model" in fitted.refusal(*MONITOR, "--label", "label")


def test_monitor_refuses_rows_that_the_model_has_learned(fitted):
    write(1)
    fitted.result(*UPDATE)
    assert "run monitor before update" in fitted.refusal(*WATCH)


def test_monitor_judges_logged_probabilities_without_a_model(fitted):
    for day, shift, code in ((1, 0, 0), (2, -50, 3)):  # The second day has one class only.
        write(day, shift, name="raw.csv")
        fitted.result("apply", "m.calib", "raw.csv", "-o", "day.csv")
        assert fitted.run(*MONITOR, "--label", "label", "--time", "day") == code, fitted.err
    assert "less common" in fitted.out


def test_monitor_compares_scores_without_labels(fitted):
    write(1, name="old.csv", n_rows=2000)
    compare = *MONITOR, "--model", "m.calib", "--reference", "old.csv"
    table = write(2, n_rows=2000).drop(columns="label")
    table.to_csv("day.csv", index=False)
    assert fitted.result(*compare)["shift"]["limit"] == 0.05 / 2
    table.assign(logit=table["logit"] / 2).to_csv("day.csv", index=False)
    assert fitted.run(*compare, "--json") == 3
    shift = json.loads(fitted.out)["shift"]
    assert (shift["limit"], shift["expected_accuracy"]) == (0.05 / 6, None)


def test_a_state_keeps_its_settings_and_is_no_calibrator(fitted):
    write(1)
    fitted.result(*WATCH, "--tolerance", "0.3")
    write(2)
    assert "--tolerance 0.3" in fitted.refusal(*WATCH, "--tolerance", "0.1")
    assert "holds a monitor" in fitted.refusal("apply", "s.calib", "day.csv", "-o", "out.csv")
    assert "no monitor" in fitted.refusal(*MONITOR[:3], "m.calib", "--label", "label")
