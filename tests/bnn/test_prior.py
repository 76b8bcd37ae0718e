"""The learned prior, its last layer and monotone curves."""

import json
import runpy
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import calib_bnn as cb
from calib_bnn.datasets import make_scores
from tests.bnn.common import bnn, unoptimised
from tests.common import events, loss_over_truth, overconfident
from tests.export.common import assert_exports_agree

PRIOR = files("calib_bnn.bnn").joinpath("prior.npz")


def test_the_prior_is_no_larger_than_the_manual_says():
    assert len(PRIOR.read_bytes()) < 28_500


def test_it_beats_the_generic_prior_on_few_rows_of_an_accurate_model():
    logits, labels, _ = overconfident(4000, 3, temperature=1.5)
    logits[np.arange(4000), labels] += 6
    new, totals = slice(1000, None), {"learned": 0, "generic": 0}
    for prior in totals:
        for rows in np.split(np.arange(400), 8):
            model = bnn(prior=prior, max_iter=700).fit(logits[rows], labels[rows])
            proba = model.predict_proba(logits[new])
            totals[prior] += log_loss(labels[new], proba)
    assert totals["learned"] < 0.98 * totals["generic"]


def test_the_plain_network_ignores_the_prior():
    logits, labels, _ = overconfident()
    first, second = (
        bnn(architecture="mlp", max_iter=50, prior=prior).fit(logits, labels).predict_proba(logits)
        for prior in ("learned", "generic")
    )
    np.testing.assert_array_equal(first, second)


def test_a_step_is_learned():
    def truth(scores):
        return np.where(scores > 0.5, 1.5, -1.0)

    scores, new = events(3000)[0], events(3000, seed=1)[0]
    labels = np.random.default_rng(5).logistic(size=3000) < truth(scores)
    assert loss_over_truth(bnn().fit(scores, labels).predict_proba(new), truth(new)) < 1.02


@pytest.mark.parametrize(("n_rows", "n_seeds"), [(100, 24), (2000, 6)])
def test_intervals_hold_on_a_distortion_that_the_prior_never_saw(n_rows, n_seeds):
    shares = []
    for seed in range(n_seeds):
        scores = events(n_rows + 300, seed=seed)[0]
        truth = expit(0.7 * scores + 0.4 * np.sin(2 * scores))
        labels = np.random.default_rng([seed, 1]).random(len(truth)) < truth
        lower, upper = bnn().fit(scores[300:], labels[300:]).predict_interval(scores[:300])
        shares.append(np.mean((lower[:, 1] < truth[:300]) & (truth[:300] < upper[:, 1])))
    assert 0.78 < np.mean(shares) < 0.99


@pytest.mark.parametrize("name", ["saved/BNNCalibrator.calib", "saved-2/BNNCalibrator.calib"])
def test_an_older_model_opens_with_the_generic_prior(name):
    model = cb.load(Path(__file__).parents[1] / "persistence" / name)
    assert (model.prior, model.prior_) == ("generic", "generic")


@pytest.fixture(scope="module")
def monotone():
    scores, labels, _ = make_scores(2000, distortion="non_monotone", random_state=0)
    return bnn(monotone=True).fit(scores, labels), scores, labels


@given(arrays(float, (30, 2), elements=st.floats(-1e6, 1e6) | st.floats(-5, 5)))
def test_no_draw_of_a_monotone_curve_falls(monotone, logits):
    logits = logits[np.argsort(logits[:, 1] - logits[:, 0])]
    curves = np.vstack(
        [monotone[0].sample_proba(logits, 20), monotone[0].predict_proba(logits)[None]]
    )
    assert np.diff(curves[..., 1]).min() > -1e-15


def test_a_monotone_curve_keeps_the_ranking_where_the_truth_falls(monotone):
    model, scores, labels = monotone
    free = bnn().fit(scores, labels).predict_proba(scores)[:, 1]
    ranking = roc_auc_score(labels, scores[:, 1] - scores[:, 0])
    assert roc_auc_score(labels, model.predict_proba(scores)[:, 1]) == pytest.approx(
        ranking, abs=1e-9
    )
    assert roc_auc_score(labels, free) > ranking + 0.005
    with unoptimised():
        assert_exports_agree(model, scores[:100])


@unoptimised()
def test_monotone_with_the_other_options():
    scores, labels = events(500)
    model = bnn(monotone=True, preserve_accuracy=True, max_iter=100).fit(scores + 1, labels)
    grid = np.linspace(-4, 4, 40)
    assert np.all(np.diff(model.predict_proba(grid)[:, 1]) > 0)
    np.testing.assert_array_equal(model.predict(grid), grid > 0)
    with pytest.raises(ValueError, match="cannot turn that round"):
        bnn(monotone=True).fit(-scores, labels)
    with pytest.raises(ValueError, match="for two classes"):
        bnn(monotone=True).fit(*overconfident()[:2])


def test_the_training_script_makes_a_prior_of_the_shipped_form(tmp_path, monkeypatch):
    index = {}
    for n_classes in (2, 4):
        scores, labels, _ = overconfident(700, n_classes)
        np.savez(tmp_path / f"{n_classes}.npz", scores=scores, labels=labels, split=0 * labels)
        index[n_classes] = {"kind": "logits", "family": "deep"}
    (tmp_path / "index.json").write_text(json.dumps(index))
    arguments = [str(tmp_path), "--output", str(tmp_path), "--effort", "0.01"]
    monkeypatch.setattr("sys.argv", ["train", *arguments])
    with unoptimised():
        runpy.run_module("benchmarks.prior.train", run_name="__main__")
    with np.load(tmp_path / "prior.npz") as made, PRIOR.open("rb") as file:
        shapes = {name: array.shape for name, array in np.load(file).items()}
        assert {name: array.shape for name, array in made.items()} == shapes
        for name in "curve_last", "slopes_last":
            assert np.abs(made[name][0]).max() > 0.001
