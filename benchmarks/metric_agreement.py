"""Our metrics beside torchmetrics, relplot, netcal and published figures, on the same rows.

Values are in %. It fails if a difference is beyond what the docs put down to convention.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import relplot
import torch
from netcal.metrics import MMCE
from scipy.special import expit, softmax
from torchmetrics.functional.classification import binary_calibration_error

from benchmarks.score_sets import ScoreSet, bundled_score_sets, read_score_sets
from calib_bnn import metrics

# The largest difference allowed, in points. A published figure has one decimal.
TOLERANCES = {"torchmetrics": 1e-6, "relplot": 0.1, "netcal": 1e-6, "published": 0.05}
# netcal makes several n x n arrays.
_NETCAL_ROWS = 2000


def probabilities(scores: np.ndarray, kind: str) -> np.ndarray:
    scores = scores.reshape(len(scores), -1).astype(np.float64)
    if scores.shape[1] == 1:
        positive = expit(scores) if kind == "logits" else scores
        return np.hstack([1 - positive, positive])
    return softmax(scores, axis=1) if kind == "logits" else scores


def compare(score_set: ScoreSet, published: float | None) -> dict[str, tuple[float, float]]:
    """Our value and the other's, over the calibration and test rows together."""
    scores, y = map(np.concatenate, zip(score_set.calibration, score_set.test, strict=True))
    proba = probabilities(scores, score_set.kind)
    n_classes = proba.shape[1]

    # Shrinking takes confidences off the bin edges and off 1, where the conventions differ.
    inside = proba * 0.9973 + 0.0027 / n_classes
    confidence, correct = inside.max(axis=1), (inside.argmax(axis=1) == y).astype(float)
    # torchmetrics' multiclass form reduces to this too, but then sums in float32.
    theirs = binary_calibration_error(torch.tensor(confidence), torch.tensor(correct).long())
    some = slice(_NETCAL_ROWS)
    pairs = {
        "torchmetrics": (metrics.expected_calibration_error(y, inside), float(theirs)),
        "relplot": (
            metrics.smooth_calibration_error(y, inside),
            relplot.smECE(confidence, correct),
        ),
        "netcal": (
            metrics.maximum_mean_calibration_error(y[some], proba[some]),
            MMCE().measure(proba[some], y[some]),
        ),
    }
    if published is not None:
        pairs["published"] = metrics.expected_calibration_error(y, proba), published / 100
    return {name: (100 * ours, 100 * other) for name, (ours, other) in pairs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of score sets, with index.json")
    folder = parser.parse_args().data
    index = json.loads((folder / "index.json").read_text()) if folder else {}
    differences: dict[str, list[float]] = {}
    titles = ("ECE", "smooth ECE", "MMCE", "ECE")
    print(" " * 26 + "".join(f"{a:>11}{b:>13}" for a, b in zip(titles, TOLERANCES, strict=True)))
    for score_set in read_score_sets(folder) if folder else bundled_score_sets():
        published = index.get(score_set.name, {}).get("published_ece15_percent_all_rows")
        pairs = compare(score_set, published)
        print(f"{score_set.name:<26}" + "".join(f"{a:11.4f}{b:13.4f}" for a, b in pairs.values()))
        for name, (ours, other) in pairs.items():
            differences.setdefault(name, []).append(abs(ours - other))
    for name, gaps in differences.items():
        print(f"{name}: the largest difference over {len(gaps)} sets is {max(gaps):.2g} points")
    if failed := [name for name, gaps in differences.items() if not max(gaps) <= TOLERANCES[name]]:
        raise SystemExit(f"We disagree with {', '.join(failed)}.")


if __name__ == "__main__":
    main()
