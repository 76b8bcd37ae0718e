"""The BNN on the five largest log-probabilities of each set that has 100 classes or more."""

import argparse
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from benchmarks.figures import log_loss
from benchmarks.score_sets import Rows, read_score_sets
from calib_bnn import BNNCalibrator

K = 5


def top_of(rows: Rows) -> Rows:
    logs = log_softmax(rows.scores.astype(np.float64), axis=1)
    ranks = (logs > np.take_along_axis(logs, rows.labels[:, None], axis=1)).sum(axis=1)
    return Rows(-np.sort(-logs)[:, :K], ranks.clip(max=K))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of score sets")
    print("set, log loss over the raw one, % in the last column: raw, calibrated, true")
    for one in read_score_sets(parser.parse_args().data):
        if one.kind == "logits" and one.test.scores.shape[1:] >= (100,):
            scores, ranks = top_of(one.test)
            raw = np.c_[np.exp(scores), 1 - np.exp(scores).sum(axis=1)]
            model = BNNCalibrator(input_type="top_k", random_state=0).fit(*top_of(one.calibration))
            proba = model.predict_proba(scores)
            rests = (f"{100 * np.mean(x):.1f}" for x in (raw[:, K], proba[:, K], ranks == K))
            print(
                one.name, f"{log_loss(ranks, proba) / log_loss(ranks, raw):.3f}", *rests, sep=", "
            )


if __name__ == "__main__":
    main()
