"""Small calibration problems, cut from real score sets and often distorted."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from calib_bnn import BNNCalibrator
from calib_bnn._core.base_map import fit_base_map
from calib_bnn._core.fitted import Fitted
from calib_bnn._inputs.advice import already_judged
from calib_bnn.bnn import _prior
from calib_bnn.bnn._features import learn_features

# Rows to fit on are padded to one of these sizes.
SIZES = (80, _prior.MOST_ROWS)
N_HELD_OUT = 128
# Beside the label, a row keeps its best rivals alone and the rest in bins of rank.
_RANKS = (0, 1, 2, 3, 5, 9, 24)
_ABSENT = -60.0
_SIMULATED_SHARE = 0.2


class Source(NamedTuple):
    scores: np.ndarray  # (n, K)
    labels: np.ndarray
    kind: str
    family: str


class Episode(NamedTuple):
    """The rows to fit on, padded, and then the held-out rows. The label is each row's entry 0."""

    rows: np.ndarray  # what the prior reads of each
    summary: np.ndarray
    gaps: np.ndarray  # (n, entries); for a curve, the base log-odds and the label's sign
    log_counts: np.ndarray  # of the classes that an entry stands for
    weights: np.ndarray  # of the rows to fit on


def read_groups(path: Path | None) -> dict[str, tuple[str, int]]:
    """Each set's group and fold, from a table with the columns set, group and fold."""
    if path is None:
        return {}
    with path.open(newline="") as file:
        return {row["set"]: (row["group"], int(row["fold"])) for row in csv.DictReader(file)}


def read_sources(folders: Sequence[Path]) -> Iterator[tuple[str, Source]]:
    for folder in folders:
        for name, about in json.loads((folder / "index.json").read_text()).items():
            with np.load(folder / f"{name}.npz") as stored:
                kept = stored["split"] < 2
                scores, labels = stored["scores"][kept].astype(float), stored["labels"][kept]
            if scores.ndim == 1:
                is_logit = about["kind"] == "logits"
                scores = np.c_[-scores, scores] / 2 if is_logit else np.c_[1 - scores, scores]
            yield name, Source(scores, labels.astype(int), about["kind"], about["family"])


def _some_classes(source: Source, n_classes: int, rng: np.random.Generator) -> Source:
    common = np.flatnonzero(np.bincount(source.labels) >= 20)
    if len(common) < 2:
        return source if n_classes > 2 else _one_event(source, rng)
    classes = np.sort(rng.choice(common, min(n_classes, len(common)), replace=False))
    kept = np.isin(source.labels, classes)
    if kept.sum() < 100:
        return source if n_classes > 2 else _one_event(source, rng)
    scores = source.scores[kept][:, classes]
    if source.kind == "probabilities":
        scores = scores + (scores.sum(axis=1, keepdims=True) == 0)
        scores /= scores.sum(axis=1, keepdims=True)
    return source._replace(scores=scores, labels=np.searchsorted(classes, source.labels[kept]))


def _one_event(source: Source, rng: np.random.Generator) -> Source:
    """Whether the top class is right, or whether a row is of one class."""
    proba = source.scores if source.kind == "probabilities" else softmax(source.scores, axis=1)
    columns = proba.argmax(axis=1) if rng.random() < 0.5 else rng.choice(source.labels)
    chances = proba[np.arange(len(proba)), columns].clip(0, 1)
    labels = (source.labels == columns).astype(int)
    return Source(np.c_[1 - chances, chances], labels, "probabilities", source.family)


def simulate(n_classes: int, rng: np.random.Generator) -> Source:
    """A model of any accuracy, with a wrong temperature, a bend, class biases and noise."""
    n_rows, lead = 1000, np.exp(rng.uniform(np.log(0.7), np.log(14)))
    truth = rng.normal(0, rng.uniform(0.5, 2), (n_rows, n_classes))
    truth += rng.normal(0, rng.exponential(0.6), n_classes)
    tops = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    shape = np.exp(rng.uniform(0.5, 2.5))
    truth[np.arange(n_rows), tops] += rng.gamma(shape, lead / shape, n_rows)
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    gaps = truth.max(axis=1, keepdims=True) - truth
    gaps = gaps.mean() * (gaps / gaps.mean()) ** np.exp(rng.normal(0.05, 0.15))
    scores = (
        truth.max(axis=1, keepdims=True) - gaps + rng.normal(0, rng.exponential(0.2), n_classes)
    )
    scores += rng.normal(0, rng.exponential(0.3), scores.shape)
    return Source(scores * np.exp(rng.normal(0.15, 0.35)), labels, "logits", "simulated")


def _distort(source: Source, rng: np.random.Generator) -> Source:
    """Faults that real sets show too seldom."""
    scores, labels, kind, _ = source
    n_rows, n_classes = scores.shape
    chosen, one = rng.random(), rng.integers(n_classes)
    if chosen < 0.08:  # A shifted class prior, or a rare event.
        chances = np.exp(rng.normal(0, 1, n_classes))
        kept = rng.random(n_rows) < (chances / chances.max())[labels]
        scores, labels = (scores[kept], labels[kept]) if kept.sum() > 150 else (scores, labels)
    elif chosen < 0.11:  # A ceiling, from wrong labels.
        labels = np.where(
            rng.random(n_rows) < rng.uniform(0.01, 0.15), rng.permutation(labels), labels
        )
    elif chosen < 0.13:  # One weak class.
        is_lost = (labels == one) & (rng.random(n_rows) < rng.uniform(0.1, 0.5))
        scores = np.where(is_lost[:, None], rng.permutation(scores), scores)
    elif chosen < 0.16:  # Steps, from a model that can state only a few values.
        proba = scores if kind == "probabilities" else softmax(scores, axis=1)
        votes = np.rint(proba * rng.integers(4, 30)) + (proba == proba.max(axis=1, keepdims=True))
        scores, kind = votes / votes.sum(axis=1, keepdims=True), "probabilities"
    if kind == "logits" and rng.random() < 0.25:
        scores = scores * np.exp(rng.normal(0, rng.choice([0.5, 3])))
    elif kind == "logits" and rng.random() < 0.15:
        scores, kind = softmax(scores, axis=1), "probabilities"
    return source._replace(scores=scores, labels=labels, kind=kind)


def _entries(gaps: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(len(labels))
    short, log_counts = np.zeros((2, len(labels), len(_RANKS) + 1))
    short[:, 0], log_counts[:, 1:] = gaps[rows, labels], _ABSENT
    rivals = gaps.copy()
    rivals[rows, labels] = np.inf
    for entry, part in enumerate(np.split(np.sort(rivals)[:, :-1], _RANKS[1:], axis=1), 1):
        if part.size:
            short[:, entry], log_counts[:, entry] = part.mean(axis=1), np.log(part.shape[1])
    return short, log_counts


def make_episode(source: Source, name: str, size: int, rng: np.random.Generator) -> Episode:
    """``name`` is that of the prior, and ``size`` one of ``SIZES``."""
    n_classes = source.scores.shape[1]
    has_bias = name == "curve" or (n_classes > 2 and rng.random() < 0.9)
    if n_classes > 2 and name == "curve":
        source = _some_classes(source, 2, rng) if rng.random() < 0.4 else _one_event(source, rng)
    elif n_classes > 3 and rng.random() < 0.35:
        source = _some_classes(source, int(np.exp(rng.uniform(np.log(3), np.log(n_classes)))), rng)
    scores, labels, kind, _ = _distort(source, rng)
    least = 20 if size == SIZES[0] else SIZES[0]
    n_rows = min(int(np.exp(rng.uniform(np.log(least), np.log(size)))), len(labels) * 2 // 3)
    order = rng.permutation(len(labels))
    fitted, held_out = order[:n_rows], rng.choice(order[n_rows:], N_HELD_OUT)

    reading = {"input_type": kind, "classes": range(scores.shape[1])}
    model = BNNCalibrator(preserve_accuracy=not has_bias, **reading)
    with already_judged():
        data = model._read_rows(scores[fitted], labels[fitted], None, None).data.merged()
    scale, bias = fit_base_map(data, with_bias=has_bias)
    inputs, table = learn_features(data, scale, bias)
    summary = _prior.summarise_set(data, table[:, : data.n_classes], scale, bias)
    padded = np.resize(np.arange(len(data.labels)), size)
    logits = np.vstack([data.logits[padded], Fitted(model).reader.logits(scores[held_out])])
    labels = np.append(data.labels[padded], labels[held_out])
    table = inputs.apply(np, logits)
    if name == "curve":
        margins = _prior.summarise_margins(data, scale, bias)
        rows = margins.apply(np, logits)
        gaps = margins.sign * np.c_[table[:, 0] - table[:, 1], 2 * labels - 1]
        log_counts = np.zeros(1)
    else:
        rows = _prior.GapSummary(data.n_classes).apply(np, table)
        gaps, log_counts = _entries(table[:, : data.n_classes], labels)
    weights = np.pad(data.weights, (0, size - len(data.weights)))
    return Episode(
        *(part.astype(np.float32) for part in (rows, summary, gaps, log_counts, weights))
    )


def make_episodes(
    sources: Sequence[tuple[str, Source]],
    groups: dict[str, tuple[str, int]],
    name: str,
    size: int,
    count: int,
    rng: np.random.Generator,
) -> tuple[Episode, np.ndarray]:
    """A stack of episodes, and the fold of each. Groups count nearly alike, whatever their size."""
    members = defaultdict(list)
    for set_name, source in sources:
        is_binary = source.scores.shape[1] == 2
        members[*groups.get(set_name, (set_name, -1)), is_binary, source.family].append(source)
    keys = list(members)
    shares = np.array(
        [
            len(members[key]) ** 0.25
            * (1.0 if is_binary == (name == "curve") else 0.1 if is_binary else 0.5)
            * (1.0 if family == "tabular" else 2.0)  # Tables are the most of the sources.
            for key in keys
            for _, _, is_binary, family in [key]
        ]
    )
    chosen = [keys[index] for index in rng.choice(len(keys), count, p=shares / shares.sum())]
    folds, episodes = [], []
    for key in chosen:
        source, fold = members[key][rng.integers(len(members[key]))], key[1]
        if rng.random() < _SIMULATED_SHARE:
            n_classes = 2 if name == "curve" else int(np.exp(rng.uniform(np.log(3), np.log(100))))
            source, fold = simulate(n_classes, rng), -1
        folds.append(fold)
        episodes.append(make_episode(source, name, size, rng))
    return Episode(*map(np.stack, zip(*episodes, strict=True))), np.array(folds)
