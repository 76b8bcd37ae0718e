"""The pooled map's test log loss over that of Platt scaling, for each label and shared."""

import argparse
from pathlib import Path

import numpy as np
from scipy.special import expit
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from benchmarks.figures import draw_diagrams, log_loss
from benchmarks.score_sets import Rows, ScoreSet, read_score_sets
from calib_bnn import MultilabelCalibrator
from calib_bnn._core.reading import learn_reader

_FEW_ROWS, _REPEATS = 100, 20


def platt(margins: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    """scikit-learn's logistic regression on Platt's targets, which need no positive row."""
    n_events = labels.sum()
    targets = np.where(labels, (n_events + 1) / (n_events + 2), 1 / (len(labels) - n_events + 2))
    rows = np.tile(margins, 2)[:, None], np.repeat([1, 0], len(labels))
    model = LogisticRegression(C=1e6).fit(*rows, np.append(targets, 1 - targets))
    return expit(model.decision_function(new[:, None]))


def ratios(one: ScoreSet, rows: Rows, model: MultilabelCalibrator) -> list[float]:
    def loss(proba: np.ndarray) -> float:
        return log_loss(one.test.labels.ravel(), np.c_[1 - proba.ravel(), proba.ravel()])

    reader = learn_reader(rows.scores.reshape(-1, 1), one.kind)
    margins, new = (
        np.diff(reader.logits(scores.reshape(-1, 1))).reshape(scores.shape)
        for scores in (rows.scores, one.test.scores)
    )
    each = np.column_stack(list(map(platt, margins.T, rows.labels.T, new.T)))
    shared = platt(margins.ravel(), rows.labels.ravel(), new.ravel())
    ours = loss(clone(model).fit(*rows).predict_proba(one.test.scores))
    return [ours / loss(each), ours / loss(shared)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of multilabel sets")
    parser.add_argument("--picture", nargs=2, metavar=("SET", "PATH"), help="draw this set")
    options = parser.parse_args()
    model = MultilabelCalibrator(random_state=0)
    print(f"set, over each, over shared; the same with {_FEW_ROWS} rows; the worst of those draws")
    for one in read_score_sets(options.data):
        scores, labels = one.calibration
        draws = (np.random.RandomState(seed).permutation(len(labels)) for seed in range(_REPEATS))
        few = [
            ratios(one, Rows(scores[i[:_FEW_ROWS]], labels[i[:_FEW_ROWS]]), model) for i in draws
        ]
        figures = [*ratios(one, one.calibration, model), *gmean(few), *np.max(few, axis=0)]
        print(one.name, *(f"{figure:.4f}" for figure in figures), sep=", ")
        if options.picture and options.picture[0] == one.name:
            own = expit(one.test.scores) if one.kind == "logits" else one.test.scores
            ours = model.fit(scores, labels).predict_proba(one.test.scores)
            probas = {"The model's own": own.ravel(), "MultilabelCalibrator()": ours.ravel()}
            draw_diagrams(one.test.labels.ravel(), probas, options.picture[1], name="All labels")


if __name__ == "__main__":
    main()
