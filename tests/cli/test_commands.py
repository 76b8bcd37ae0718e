"""The commands as a user meets them: outputs, messages, exit codes and being killed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss

import calib_bnn
from calib_bnn import BNNCalibrator
from calib_bnn.persistence import load
from tests.cli.samples import (
    CODES,
    IDS,
    LOGITS,
    NAMES,
    PROBA,
    N,
    applied,
    expected,
    frame,
    read_rows,
)

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(calib_bnn.__file__).parents[1])}
APPLY = ["apply", "m.calib", "in.csv", "-o"]


@pytest.fixture(autouse=True)
def fitted(shell):
    frame(NAMES, id=IDS).to_csv("in.csv", index=False)
    shell.fit("in.csv")


def python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, env=ENVIRONMENT, **options)


def test_fit_uses_the_bnn_by_default(shell):
    options = ["--set", "max_iter=20", "--seed", "3"]
    shell.result("fit", "in.csv", "--label", "label", "-o", "m.calib", *options)
    direct = BNNCalibrator(max_iter=20, random_state=3).fit(LOGITS, CODES)
    assert_array_equal(applied(shell, "in.csv"), direct.predict_proba(LOGITS))


def test_methods_by_short_name_or_class_name(shell):
    assert shell.fit("in.csv", "--method", "histogram")["method"] == "HistogramBinning"
    assert shell.fit("in.csv", "--method", "venn-abers")["method"] == "VennAbersCalibrator"
    for name in ("isotonic", "IsotonicCalibrator", "isotonic_regression"):
        assert shell.fit("in.csv", "--method", name)["method"] == "IsotonicCalibrator"
    assert shell.fit("in.csv", "--method", "sigmoid")["method"] == "PlattScaling"
    shell.fit("in.csv", "--set", "smoothing=false", "--set", "posterior=laplace")
    assert (load("m.calib").smoothing, load("m.calib").posterior) == (False, "laplace")


def test_other_columns_stay_as_typed(shell):
    cells = ["007", "1.10", "1e5", " pad ", "NA", "", "=1+1", 'a "b", c', "two\r\nlines", "抄\t;"]
    frame(NAMES, p_cat=cells * (N // len(cells))).to_csv("in.csv", index=False)
    for name, delimiter in (("out.csv", ","), ("out.tsv", "\t")):
        assert shell.run(*APPLY, name, "--verbatim") == 0
        header, *rows = read_rows(name, delimiter)
        assert header == ["p_cat", "label", *(f"calibrated_p_{name}" for name in NAMES)]
        assert [row[0] for row in rows] == cells * (N // len(cells))


def test_class_names_are_no_formulas(shell):
    names = np.array(["+1", "=SUM(A1)", "x;@y"])
    frame(names, labels=names[CODES]).to_csv("in.csv", index=False)
    shell.fit("in.csv")
    assert shell.run(*APPLY, "-") == 0
    assert shell.out.splitlines()[0] == 'label,p_+1,p_=SUM(A1),"p_x;@y"'


def test_parquet_keeps_types_and_npy_says_what_it_drops(shell):
    table = frame(NAMES, id=np.arange(N) + 2**60, day=pd.date_range("2024-01-01", periods=N))
    table.to_parquet("in.parquet")
    shell.result("apply", "m.calib", "in.parquet", "-o", "out.parquet")
    written = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(written.iloc[:, :3], table[["id", "day", "label"]])
    assert_array_equal(written.iloc[:, 3:], expected())
    shell.result(*APPLY, "out.npy", "-q")
    assert "without 'id', 'label'" in shell.err
    assert_array_equal(np.load("out.npy"), expected())


def test_row_of_totals_is_refused(shell):
    with open("in.csv", "a") as file:
        print("Total", *LOGITS.sum(axis=0).round(2), "", sep=",", file=file)
    assert f"row {N + 2}, column 'id': 'Total' sums up" in shell.refusal(*APPLY, "out.csv")


def test_probabilities_for_a_calibrator_of_logits_are_refused(shell):
    frame(NAMES, PROBA).to_csv("in.csv", index=False)
    assert "These scores look like probabilities" in shell.refusal(*APPLY, "out.csv")


def test_report(shell, monkeypatch):
    command = ["report", "in.csv", "--label", "label", "--method", "temperature"]
    figures = shell.result(*command, "--preserve-accuracy", "-o", "report.html")
    before = log_loss(CODES, np.exp(LOGITS) / np.exp(LOGITS).sum(axis=1, keepdims=True))
    assert figures["metrics"]["log_loss"]["before"]["estimate"] == pytest.approx(before)
    assert figures["verdict"]["headline"] in Path("report.html").read_text(encoding="utf-8")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "calib-bnn[plot]: pip install jinja2" in shell.refusal(*command, "-o", "report.html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv --label label -o o", "absent.csv: No such file"),
        ("fit in.csv --label truth -o o", "no column 'truth' for --label. Its columns are 'id',"),
        ("fit in.csv --label label -o absent/o", "there is no folder absent"),
        ("fit in.csv --label label -o in.csv", "would overwrite an input"),
        ("fit in.csv --label label -o o --set speed=9", "no such parameter"),
        ("fit in.csv --label label -o o --set beta=-1", "beta must be"),
        ("fit in.csv --label label -o o --method beta --preserve-accuracy", "can change"),
        ("fit in.csv --label label -o o --input-type probabilities", "row 2, column 'cat'"),
        ("apply in.csv m.calib -o o", "is not a saved calibrator"),
        ("apply m.calib in.csv -o out.xlsx", "Cannot write .xlsx"),
        ("apply m.calib in.csv -o .", "is a folder"),
    ],
)
def test_bad_input_exits_with_1(arguments, message, shell):
    assert message in shell.refusal(*arguments.split())


def test_usage(shell):
    assert shell.run() == shell.run("fit", "in.csv") == 2
    assert shell.run(*shell.fit_command("in.csv", "--method", "magic")) == 2
    assert "choose from auto," in shell.err
    assert (shell.run("--version"), shell.out) == (0, f"calib-bnn {calib_bnn.__version__}\n")
    assert shell.run("apply", "--help") == 0
    assert "Limits:" in shell.out


def test_without_the_extras_the_demo_runs_and_fit_says_what_to_install():
    script = """if True:
        import sys
        from importlib.machinery import PathFinder
        find = PathFinder.find_spec
        absent = ("pyarrow", "chardet", "clevercsv", "jinja2", "matplotlib", "pandas")
        PathFinder.find_spec = lambda name, *a, **k: None if name in absent else find(name, *a, **k)
        from calib_bnn.cli import main
        assert main(["demo"]) == 0
        sys.exit(main(["fit", "in.csv", "--label", "label", "-o", "m.calib"]))
    """
    done = python("-c", script, text=True)
    assert done.returncode == 1
    assert "calib-bnn[cli]: pip install pyarrow chardet clevercsv" in done.stderr
    none, temperature, bnn = (float(line.split()[-3]) for line in done.stdout.splitlines()[-3:])
    assert bnn < temperature < none


def test_pipes():
    table = Path("in.csv").read_bytes()
    done = python("-m", "calib_bnn", "apply", "m.calib", "-", "-o", "-", input=table, check=True)
    rows = np.array([line.split(",") for line in done.stdout.decode().splitlines()[1:]])
    assert list(rows[:, 0]) == IDS
    assert_array_equal(rows[:, 2:].astype(float), expected())


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize(("command", "ending"), [("fit", "SIGTERM"), ("apply", "SIGKILL")])
def test_killing_leaves_the_earlier_output(command, ending, shell):
    # The process stalls when the new output is written but not yet in place.
    script = """if True:
        import os, sys, time
        from calib_bnn.cli import main
        os.fsync = lambda _: (print(flush=True), time.sleep(60))
        main(sys.argv[1:])
    """
    Path("out.csv").write_text("earlier")
    arguments = {"fit": [*shell.fit_command("in.csv"), "-o"], "apply": APPLY}[command]
    line = [sys.executable, "-c", script, *arguments, "out.csv"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=ENVIRONMENT) as process:
        assert process.stdout.readline() == b"\n"
        process.send_signal(getattr(signal, ending))
    assert Path("out.csv").read_text() == "earlier"
    assert len(list(Path().glob(".*.tmp"))) == (ending == "SIGKILL")


def test_export_writes_what_apply_computes(shell):
    assert shell.result("export", "m.calib", "-o", "m.onnx")["n_score_columns"] == 3
    session = onnxruntime.InferenceSession("m.onnx")
    [proba] = session.run(None, {"scores": LOGITS.astype(np.float32)})
    shell.result(*APPLY, "out.npy")
    np.testing.assert_allclose(proba, np.load("out.npy"), atol=1e-6)
    assert "calib_bnn.export" in shell.refusal("export", "m.calib", "-o", "m.pt")
    assert "not a saved calibrator" in shell.refusal("export", "in.csv", "-o", "other.onnx")


def test_apply_takes_a_calibrator_that_was_saved_for_a_gpu(shell):
    calibrator = load(Path(__file__).parents[1] / "persistence/saved/BNNCalibrator.calib")
    proba = calibrator.predict_proba(LOGITS)
    calib_bnn.save(calibrator.set_params(device="gpu:99"), "m.calib")
    np.save("scores.npy", LOGITS)
    shell.result("apply", "m.calib", "scores.npy", "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), proba)
