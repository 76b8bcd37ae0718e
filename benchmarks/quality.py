"""Held-out quality of our calibrators beside the peers', set by set and as ratios.

A method is a class name with optional settings, such as
``BNNCalibrator:preserve_accuracy=True,beta=1``.
"""

import argparse
import ast
import json
import time
from collections.abc import Iterable
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.base import BaseEstimator

import calib_bnn
from benchmarks.figures import measure
from benchmarks.peers import PEERS, as_logits
from benchmarks.score_sets import ScoreSet, bundled_score_sets, read_baselines, read_score_sets

Figures = dict[str, float]
Results = dict[str, dict[str, Figures]]  # by set, then by method

TEMPERATURE = "sklearn-temperature"


def build(method: str) -> BaseEstimator:
    name, _, settings = method.partition(":")
    call = ast.parse(f"f({settings})", mode="eval").body
    return getattr(calib_bnn, name)(**{k.arg: ast.literal_eval(k.value) for k in call.keywords})


def run_ours(method: str, scores: ScoreSet, n_seeds: int) -> Figures:
    calibrator = build(method)
    is_random = "random_state" in calibrator.get_params()
    top_class = as_logits(scores.test.scores, scores.kind).argmax(axis=1)
    runs = []
    for seed in range(n_seeds if is_random else 1):
        if is_random:
            calibrator.set_params(random_state=seed)
        start = time.perf_counter()
        calibrator.fit(*scores.calibration)
        seconds = time.perf_counter() - start
        proba = calibrator.predict_proba(scores.test.scores)
        changed = float(np.sum(proba.argmax(axis=1) != top_class))
        runs.append(measure(scores.test.labels, proba) | {"seconds": seconds, "changed": changed})
    means = {figure: float(np.mean([run[figure] for run in runs])) for figure in runs[0]}
    return means | {"seconds": float(np.median([run["seconds"] for run in runs]))}


def run_peer(peer: str, scores: ScoreSet) -> Figures:
    logits = as_logits(np.concatenate([scores.calibration.scores, scores.test.scores]), scores.kind)
    n_rows = len(scores.calibration.labels)
    start = time.perf_counter()
    predict = PEERS[peer](logits[:n_rows], scores.calibration.labels)
    seconds = time.perf_counter() - start
    return measure(scores.test.labels, predict(logits[n_rows:])) | {"seconds": seconds}


def print_set(name: str, by_method: dict[str, Figures]) -> None:
    print(f"\n{name:<46}log loss    Brier   ECE %  accuracy %  fit s")
    for method, figures in by_method.items():
        seconds = f"{figures['seconds']:7.2f}" if "seconds" in figures else " stored"
        print(
            f"  {method:<44}{figures['nll']:8.4f} {figures['brier']:8.4f} {figures['ece']:7.2f}"
            f" {figures['accuracy']:11.2f}{seconds}",
            flush=True,
        )


def print_ratios(results: Results, method: str, groups: dict[str, list[str]]) -> None:
    """Geometric means over each group of sets, of the method's figure over a reference's."""

    def ratios(reference: str, figure: str, names: Iterable[str]) -> list[float]:
        return [results[n][method][figure] / results[n][reference][figure] for n in names]

    print(f"\n{method}")
    for reference in next(iter(results.values())):
        if reference != method:
            means = "".join(
                f"  {group} {gmean(ratios(reference, 'nll', names)):.3f}"
                for group, names in groups.items()
            )
            worst, worst_set = max(zip(ratios(reference, "nll", results), results, strict=True))
            print(f"  log loss / {reference:<24}{means}  worst {worst:.3f} ({worst_set})")
    for group, names in groups.items():
        gains = [
            results[n][method]["accuracy"] - results[n]["uncalibrated"]["accuracy"] for n in names
        ]
        changed = sum(results[n][method]["changed"] for n in names)
        print(
            f"  {group}: ECE / {TEMPERATURE} {gmean(ratios(TEMPERATURE, 'ece', names)):.3f},"
            f" accuracy {np.mean(gains):+.2f} points, {changed:.0f} predicted classes changed"
        )


def group_sets(sets: list[ScoreSet]) -> dict[str, list[str]]:
    groups = {"all": [scores.name for scores in sets]}
    for scores in sets:
        groups.setdefault(scores.family, []).append(scores.name)
        if scores.name.startswith("cifar"):
            groups.setdefault("CIFAR", []).append(scores.name)
    return groups


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder of score sets (default: make small ones)")
    parser.add_argument("--methods", nargs="+", default=["BNNCalibrator", "TemperatureScaling"])
    parser.add_argument("--sets", nargs="+", default=["*"], help="patterns of set names")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, help="calibrate on this many rows only")
    parser.add_argument("--run-peers", action="store_true", help="ignore their stored figures")
    parser.add_argument("--summary", action="store_true", help="print the ratios only")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    sets = [
        scores
        for scores in (read_score_sets(options.data) if options.data else bundled_score_sets())
        if any(fnmatch(scores.name, pattern) for pattern in options.sets)
    ]
    if not sets:
        raise SystemExit(f"No score set matches {options.sets}.")
    use_stored = options.data and not (options.run_peers or options.rows)
    stored = read_baselines(options.data) if use_stored else {}
    peers = [
        peer for peer in PEERS if stored or "probmetrics" not in peer or find_spec("probmetrics")
    ]
    if options.rows:  # The other peers refuse rows that lack a class.
        peers = ["uncalibrated", TEMPERATURE]
    elif len(peers) < len(PEERS):
        print("probmetrics is left out: install the benchmark extra to compare with it.")

    results: Results = {}
    for scores in sets:
        if options.rows:
            rows = np.random.RandomState(0).permutation(len(scores.calibration.labels))
            few = scores.calibration._make(
                part[rows[: options.rows]] for part in scores.calibration
            )
            scores = scores._replace(calibration=few)
        by_method = {
            peer: stored.get((scores.name, peer)) or run_peer(peer, scores) for peer in peers
        }
        by_method |= {name: run_ours(name, scores, options.seeds) for name in options.methods}
        results[scores.name] = by_method
        if not options.summary:
            print_set(scores.name, by_method)
    for method in options.methods:
        print_ratios(results, method, group_sets(sets))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
