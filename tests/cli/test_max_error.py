import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from calib_bnn import TemperatureScaling, load, save
from tests.cli.samples import saved

LIMIT = "--max-error", "0.05"


def draw(n=2000, seed=0):
    """Overconfident scores of "ham", which comes first in sorted order."""
    rng = np.random.default_rng(seed)
    margins = rng.normal(0, 4, n)
    labels = np.where(rng.random(n) < expit(margins), "ham", "spam")
    return pd.DataFrame({"logit_ham": 2 * margins, "label": labels})


def marked(shell, table, *options):
    result = shell.result("apply", "m.calib", saved(table), "-o", "out.csv", *options)
    return result["acceptance"], pd.read_csv("out.csv")


@pytest.fixture
def fits(monkeypatch):
    """The scores and weights that each fit is given."""
    seen, fit = [], TemperatureScaling.fit

    def watched(self, X, y, sample_weight=None, *, groups=None):
        seen.append((X[:, 0], sample_weight))
        return fit(self, X, y, sample_weight, groups=groups)

    monkeypatch.setattr(TemperatureScaling, "fit", watched)
    return seen


def test_new_rows_are_marked_within_the_limit_of_the_fit_or_another(shell):
    fitted = shell.fit(saved(draw()), "--max-error", "5%")["acceptance"]
    assert "at most 5% of such rows are wrong" in shell.err
    for options, limit in ((), 0.05), (("--max-error", "0.1"), 0.1):
        found, out = marked(shell, draw(10_000, seed=1), *options)
        accepted = out[["p_ham", "p_spam"]].max(axis=1) >= found["threshold"]
        assert (out.decision == np.where(accepted, "accepted", "referred")).all()
        assert found["n_accepted"] == accepted.sum()
        assert (found["threshold"] == fitted["threshold"]) == (limit == 0.05)
        assert limit / 2 < ((out.p_ham > 0.5) != (out.label == "ham"))[accepted].mean() < limit


def test_the_saved_calibrator_is_tested_on_just_the_rows_that_it_never_saw(shell, fits):
    table = draw()
    found = shell.fit(saved(table), *LIMIT)["acceptance"]
    ((scores, _),) = fits
    unseen = table[~np.isin(table.logit_ham.abs().round(9), np.abs(scores).round(9))]
    assert len(unseen) == 1000
    _, out = marked(shell, unseen)
    accepted = out.decision == "accepted"
    assert found["coverage"] == accepted.mean()
    assert found["error"] == ((out.p_ham > 0.5) != (out.label == "ham"))[accepted].mean()


@pytest.mark.parametrize("options", [(), ("--groups", "id"), ("--weight", "weight")])
def test_related_rows_stay_on_one_side_and_count_once(shell, fits, options):
    table = draw(600).assign(id=np.arange(600), weight=4.5)
    table = table.loc[table.index.repeat(1 if "--weight" in options else 4)]
    if "--groups" in options:
        table["logit_ham"] += np.arange(len(table)) % 4 * 1e-9
    shell.fit(saved(table), "--scores", "logit_ham", *LIMIT, *options)
    model = load("m.calib")
    assert len(np.unique(fits[0][0].round(6))) == pytest.approx(300, abs=3)
    assert model.acceptance_["curve"]["n_observations"][-1] == pytest.approx(300)
    assert model.weight_type == "auto"


def test_a_table_of_counts_is_parted_observation_by_observation(shell, fits):
    table = pd.DataFrame({"p": [0.9, 0.9, 0.6, 0.6], "label": [1, 0] * 2, "n": [990, 10, 600, 400]})
    found = shell.fit(saved(table), "--weight", "n", *LIMIT)["acceptance"]
    assert fits[0][1][[0, 2, 3]] == pytest.approx([495, 300, 200], rel=0.15)
    assert found["coverage"] == pytest.approx(0.5, abs=0.05)
    assert marked(shell, table)[1].decision.tolist() == ["accepted"] * 2 + ["referred"] * 2


def test_where_nothing_is_safe_it_says_so_and_refers_every_row(shell):
    assert shell.fit(saved(draw(100)), *LIMIT, "--quiet")["acceptance"]["threshold"] is None
    assert "at least 59 confident observations" in shell.err  # 0.95 ** 59 < 0.05 < 0.95 ** 58
    assert set(marked(shell, draw(100, seed=1))[1].decision) == {"referred"}


@pytest.mark.parametrize("kind", ["winners", "top_k"])
def test_a_row_that_is_surely_wrong_is_not_accepted(shell, kind):
    rng = np.random.default_rng(0)
    sure, noise = np.arange(1000) % 2 == 0, rng.uniform(0, 0.04, 1000)
    is_right = sure != (rng.random(1000) < 0.01)
    top = np.where(sure, 0.99, 0.05) - noise
    if kind == "winners":
        guess = rng.integers(4, size=1000)
        label = np.array(list("abcd"))[[guess, (guess + ~is_right) % 4]]
        table = pd.DataFrame({"predicted": label[0], "confidence": top, "label": label[1]})
        options = "--predicted", "predicted"
    else:
        table = pd.DataFrame({"lp_0": np.log(top), "lp_1": -7 - noise, "label": 2 * ~is_right})
        options = "--input-type", "top_k"
    shell.fit(saved(table), *LIMIT, *options)
    accepted = marked(shell, table)[1].decision == "accepted"
    assert accepted[sure].mean() > 0.9
    assert accepted[~sure].mean() < 0.1


def test_parquet_gets_the_column_under_a_free_name_and_npy_cannot(shell):
    shell.fit(table := saved(draw().assign(decision="mine")), *LIMIT)
    shell.result("apply", "m.calib", table, "-o", "out.parquet")
    out = pd.read_parquet("out.parquet")
    assert (set(out.decision), set(out.calibrated_decision)) == ({"mine"}, {"accepted", "referred"})
    assert "cannot mark" in shell.refusal("apply", "m.calib", table, "-o", "out.npy", *LIMIT)
    assert "acceptance" not in shell.result("apply", "m.calib", table, "-o", "out.npy")
    assert "cannot mark" in shell.err


def test_neither_half_passes_for_new_rows_in_a_report(shell):
    shell.fit(table := saved(draw(400)), *LIMIT)
    assert "fitted" in shell.refusal("report", table, "--label", "label", "--model", "m.calib")


def test_a_guarantee_that_would_be_void_is_refused(shell):
    apply = "apply", "m.calib", saved(draw(200)), "-o", "out.csv"
    shell.fit("in.csv")
    assert "Fit it again with --max-error" in shell.refusal(*apply, *LIMIT)
    shell.fit("in.csv", *LIMIT)
    save(load("m.calib").set_params(smoothing=False), "m.calib")
    assert "'smoothing': True" in shell.refusal(*apply)

    one_group = shell.fit_command(saved(draw(200).assign(id=7)), "--groups", "id", *LIMIT)
    assert "too few" in shell.refusal(*one_group)
    halves = saved(draw(200).assign(weight=0.5))
    counted = "--weight", "weight", "--weight-type", "counts"
    assert "fractional" in shell.refusal(*shell.fit_command(halves, *counted, *LIMIT))
    tags = pd.DataFrame({"logit_a": (z := draw(200).logit_ham), "logit_b": z + 3})
    tags = saved(tags.assign(y_a=z > 1, y_b=z > -2))
    assert "one class a row" in shell.refusal(*shell.fit_command(tags, *LIMIT, label="y_*"))


@pytest.mark.parametrize("text", ["2", "1", "0", "100%", "nan", "two", "0,02"])
def test_a_limit_that_is_no_share_is_refused(shell, text):
    assert shell.run(*shell.fit_command("in.csv", "--max-error", text)) == 2
    assert "write 0.02 or 2%" in shell.err


@pytest.mark.parametrize(
    ("label", "options", "accepted"),
    [
        ("is_correct", [], {1}),
        ("is_correct", ["--accept", "any"], {0, 1}),
        ("label", [], {0, 1}),
        ("label", ["--accept", "0"], {0}),
    ],
)
def test_rows_may_be_accepted_as_one_class_only(shell, label, options, accepted):
    y = np.arange(1500) % 2
    table = pd.DataFrame({"score": expit((2 * y - 1) * np.linspace(1, 9, 1500)), label: y})
    table.to_csv("t.csv", index=False)
    shell.fit("t.csv", "--max-error", "0.02", *options, label=label)
    shell.result("apply", "m.calib", "t.csv", "-o", "out.csv")
    share = (pd.read_csv("out.csv")["decision"] == "accepted").groupby(y).mean()
    assert set(share.index[share > 0.9]) == accepted == set(share.index[share > 0.1])
