"""Sets of scores to benchmark on: read from a folder, or made from scikit-learn's bundled data.

As a script, it writes the bundled ones to a folder that the other benchmarks take as ``--data``.
"""

import argparse
import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

FIGURES = ("nll", "brier", "ece", "accuracy")


class Rows(NamedTuple):
    scores: np.ndarray
    labels: np.ndarray


class ScoreSet(NamedTuple):
    name: str
    family: str
    kind: str  # "logits" or "probabilities"
    calibration: Rows
    test: Rows
    training: Rows | None = None  # the rows that the base model was trained on


def read_score_sets(folder: Path) -> Iterator[ScoreSet]:
    """Read ``index.json`` and, for each name in it, ``NAME.npz``: scores, labels and split."""
    for name, about in json.loads((folder / "index.json").read_text()).items():
        with np.load(folder / f"{name}.npz") as stored:
            scores, labels, split = stored["scores"], stored["labels"].astype(int), stored["split"]
        parts = [Rows(scores[split == part], labels[split == part]) for part in np.unique(split)]
        yield ScoreSet(name, about["family"], about["kind"], *parts)


def write_score_sets(sets: Iterable[ScoreSet], folder: Path) -> None:
    """The inverse of ``read_score_sets``."""
    folder.mkdir(parents=True, exist_ok=True)
    index = {}
    for name, family, kind, *parts in sets:
        parts = [part for part in parts if part is not None]
        scores, labels = map(np.concatenate, zip(*parts, strict=True))
        split = np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
        np.savez_compressed(folder / f"{name}.npz", scores=scores, labels=labels, split=split)
        index[name] = {"family": family, "kind": kind}
    (folder / "index.json").write_text(json.dumps(index, indent=1))


def read_baselines(folder: Path) -> dict[tuple[str, str], dict[str, float]]:
    """The peers' recorded figures by set and method, if the folder has ``baselines.csv``."""
    if not (folder / "baselines.csv").exists():
        return {}
    with (folder / "baselines.csv").open(newline="") as file:
        return {
            (row["set"], row["method"]): {figure: float(row[figure]) for figure in FIGURES}
            for row in csv.DictReader(file)
        }


def bundled_score_sets() -> Iterator[ScoreSet]:
    """Train three classifiers on 40% of each table; halve the rest into calibration and test."""
    tables = {
        "digits": datasets.load_digits,
        "cancer": datasets.load_breast_cancer,
        "wine": datasets.load_wine,
        "iris": datasets.load_iris,
    }
    models = {
        "forest": RandomForestClassifier(random_state=0),
        "naivebayes": GaussianNB(),
        "linearsvc": make_pipeline(StandardScaler(), LinearSVC(C=0.1)),
    }
    for table, load in tables.items():
        X, y = load(return_X_y=True)
        X_train, X_rest, y_train, y_rest = train_test_split(
            X, y, train_size=0.4, stratify=y, random_state=0
        )
        for name, model in models.items():
            model.fit(X_train, y_train)
            has_margins = hasattr(model, "decision_function")
            scores = model.decision_function(X_rest) if has_margins else model.predict_proba(X_rest)
            yield ScoreSet(
                f"{table}_{name}",
                "tabular",
                "logits" if has_margins else "probabilities",
                Rows(scores[::2], y_rest[::2]),
                Rows(scores[1::2], y_rest[1::2]),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder to write")
    folder = parser.parse_args().data
    if (folder / "index.json").exists():
        parser.error(f"{folder} already holds score sets; name a new folder")
    write_score_sets(bundled_score_sets(), folder)
    for name, _, kind, calibration, test, _ in read_score_sets(folder):
        print(f"{name}: {kind}, {len(calibration.labels)} rows calibrate, {len(test.labels)} test")


if __name__ == "__main__":
    main()
