import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from calib_bnn import BNNCalibrator, BNNCalibratorCV, CalibratedClassifier, ClassifierScores
from calib_bnn.metrics import ece_scorer
from tests.bnn.common import compilations, unoptimised
from tests.common import overconfident

LOGITS, LABELS, _ = overconfident(400)
GRID = {"beta": [0.01, 1], "hidden_layer_sizes": [(16,), (64,)], "mc_samples": [2, 32]}
QUICK = BNNCalibrator(max_iter=100, random_state=0)


def search(estimator, prefix, n_jobs=None, names=("beta", "mc_samples")):
    grid = {prefix + name: GRID[name] for name in names}
    scoring = {"ece": ece_scorer, "nll": "neg_log_loss"}
    found = GridSearchCV(estimator, grid, scoring=scoring, refit="nll", cv=KFold(2), n_jobs=n_jobs)
    return found.set_params(error_score="raise").fit(LOGITS, LABELS)


def test_grid_search_works_in_all_three_ways_and_in_parallel():
    model = LogisticRegression()
    wrapped = search(CalibratedClassifier(model, QUICK), "calibrator__")
    piped = search(make_pipeline(ClassifierScores(model), QUICK), "bnncalibrator__", n_jobs=2)
    raw, raw_in_parallel = search(QUICK, ""), search(QUICK, "", n_jobs=2)
    for one, other in ((wrapped, piped), (raw, raw_in_parallel)):
        for column in ("mean_test_nll", "mean_test_ece"):
            assert len(np.unique(one.cv_results_[column])) == 4
            np.testing.assert_allclose(
                one.cv_results_[column], other.cv_results_[column], atol=1e-4
            )


def test_a_search_over_beta_and_the_folds_compiles_no_more_than_one_fit():
    calibrator = BNNCalibrator(max_iter=1).fit(LOGITS, LABELS)
    grid = {"beta": [1, 0.5], "learning_rate": [0.01, 0.02], "max_iter": [20, 300]}
    with compilations() as steps:
        GridSearchCV(calibrator, grid, scoring="neg_log_loss", cv=3).fit(LOGITS, LABELS)
        assert not steps
        jax.jit(lambda x: x + 1)(1)
        assert steps


@unoptimised()
def test_the_fast_search_scores_the_grid_as_grid_search_does():
    slow = search(QUICK, "", names=GRID)
    fast = BNNCalibratorCV(
        QUICK,
        betas=GRID["beta"],
        hidden_layer_sizes=GRID["hidden_layer_sizes"],
        mc_samples=GRID["mc_samples"],
        cv=KFold(2),
    ).fit(LOGITS, LABELS)
    assert fast.cv_results_["params"] == slow.cv_results_["params"]
    np.testing.assert_allclose(
        fast.cv_results_["mean_test_score"], slow.cv_results_["mean_test_nll"], atol=1e-3
    )
    assert fast.best_params_ == slow.best_params_
    np.testing.assert_allclose(fast.predict_proba(LOGITS), slow.predict_proba(LOGITS), atol=1e-6)


@pytest.mark.parametrize(
    "params",
    [{"betas": []}, {"betas": 0.5}, {"mc_samples": [0]}, {"cv": 1}, {"calibrator": "bnn"}],
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        BNNCalibratorCV(**params).fit(LOGITS, LABELS)
