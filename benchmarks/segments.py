"""The BNN with covariates, over itself without them and over a ridge fit that has them."""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np

from benchmarks.figures import log_loss
from calib_bnn import BNNCalibrator
from calib_bnn._inputs.covariates import NamedColumns


def noise_columns(n_rows: int) -> dict[str, np.ndarray]:
    """Five of numbers, and five of 2 to 32 categories."""
    rng = np.random.default_rng(0)
    numbers = {f"number_{i}": rng.normal(size=n_rows) for i in range(5)}
    return numbers | {f"kind_{i}": rng.integers(2 << i, size=n_rows).astype(str) for i in range(5)}


def measure(stored: dict[str, np.ndarray], covariates: dict[str, np.ndarray]) -> float:
    labels, is_test = stored["labels"].astype(int), stored["split"] == 1
    scores = stored["scores"].reshape(len(labels), -1)
    table = NamedColumns({f"score_{i}": column for i, column in enumerate(scores.T)} | covariates)
    model = BNNCalibrator(covariates=list(covariates), random_state=0)
    proba = model.fit(table[~is_test], labels[~is_test]).predict_proba(table[is_test])
    return log_loss(labels[is_test], proba)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of sets with covariates")
    folder = parser.parse_args().data
    with (folder / "baselines.csv").open(newline="") as file:
        ridge = {(row["set"], row["method"]): float(row["nll"]) for row in csv.DictReader(file)}
    print("set, log loss, over ridge, over no covariates, cost of noise: added, alone; seconds")
    for name, about in json.loads((folder / "index.json").read_text()).items():
        stored, start = dict(np.load(folder / f"{name}.npz")), time.perf_counter()
        real = {column: stored[column] for column in about["covariates"]}
        loss, seconds = measure(stored, real), time.perf_counter() - start
        noise, without = noise_columns(len(stored["labels"])), measure(stored, {})
        ratios = [loss / ridge[name, "logistic-covariates"], loss / without]
        ratios += [measure(stored, real | noise) / loss, measure(stored, noise) / without]
        print(name, *(f"{x:.4f}" for x in (loss, *ratios)), f"{seconds:.1f}", sep=", ", flush=True)


if __name__ == "__main__":
    main()
