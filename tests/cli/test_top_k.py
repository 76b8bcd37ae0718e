import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from calib_bnn import TemperatureScaling, save
from tests.cli.samples import applied, expected, read_rows

_rng = np.random.RandomState(0)
_full = np.sort(softmax(2 * _rng.randn(300, 8), axis=1))[:, ::-1]
RANKS = np.array([_rng.choice(8, p=p) for p in _full]).clip(max=3)
LOGS = np.log(_full[:, :3])
WITH_REST = np.column_stack([_full[:, :3], _full[:, 3:].sum(axis=1)])
TOP_K = ["--input-type", "top_k"]


def write(logs=LOGS, ranks=RANKS):
    columns = {f"logprob_{place + 1}": column for place, column in enumerate(logs.T)}
    tokens = {"token_1": 7, "token_2": 9}
    pd.DataFrame(tokens | columns | {"label": ranks}).iloc[:, ::-1].to_csv("t.csv", index=False)


@pytest.mark.parametrize("last", [3, 2], ids=["some rows miss", "no row misses"])
def test_k_scores_give_one_more_column(shell, last):
    write(ranks=(ranks := RANKS.clip(max=last)))
    assert shell.fit("t.csv", *TOP_K)["classes"] == [0, 1, 2, 3]
    np.testing.assert_allclose(applied(shell, "t.csv"), expected(WITH_REST, ranks), rtol=1e-6)
    assert read_rows()[0][-4:] == ["p_0", "p_1", "p_2", "p_3"]


def test_a_calibrator_from_python_finds_its_columns(shell):
    save(TemperatureScaling(input_type="top_k").fit(LOGS, RANKS), "m.calib")
    write()
    np.save("t.npy", LOGS)
    for name in ("t.csv", "t.npy"):
        np.testing.assert_allclose(applied(shell, name), expected(WITH_REST, RANKS), rtol=1e-6)


@pytest.mark.parametrize(
    ("logs", "ranks", "options", "message"),
    [
        (LOGS, RANKS + 1, [], "the label '4'"),
        (LOGS, np.where(RANKS == 3, "none", RANKS), [], "the label 'none'"),
        (LOGS, RANKS.clip(max=2) + 1, [], "have the label 1, and 0 have 0"),
        (LOGS[:, :1], 1 * (RANKS == 0), ["--scores", "logprob_1"], "0 goes with the lower"),
        (LOGS[:, [0, 2, 1]], RANKS, [], "row 2, column 'logprob_3': top-k log-probabilities must"),
        (np.exp(LOGS), RANKS, [], "is above 0, and so no log-probability"),
        (LOGS, RANKS, ["--classes", "a,b,c,d"], "Leave out --classes"),
    ],
)
def test_refusals(shell, logs, ranks, options, message):
    write(logs, ranks)
    assert message in shell.refusal(*shell.fit_command("t.csv", *TOP_K, *options))


def test_ranks_from_1_with_0_for_a_miss_are_refused_unless_they_are_listed(shell):
    write(ranks=(RANKS + 1) % 4)
    assert "Renumber the labels" in shell.refusal(*shell.fit_command("t.csv", *TOP_K))
    assert shell.fit("t.csv", *TOP_K, "--classes", "0,1,2,3")["classes"] == [0, 1, 2, 3]


def test_report(shell):
    write()
    figures = shell.result("report", "t.csv", "--label", "label", "--method", "ts", *TOP_K)
    loss = -np.log(WITH_REST[np.arange(len(RANKS)), RANKS]).mean()
    assert figures["metrics"]["log_loss"]["before"]["estimate"] == pytest.approx(loss)
