"""What the labels say against the way in which the score columns were matched to them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from calib_bnn._inputs.advice import advise, refuse
from calib_bnn._inputs.arrays import Floats, Ints, preview, row_blocks
from calib_bnn._inputs.sampling import distinct_rows, probe_rows, probe_size
from calib_bnn._inputs.scores import HUGE
from calib_bnn._inputs.significance import PLAIN, SURE, as_rows, excess_hits, is_far_better, rise
from calib_bnn._inputs.weak_evidence import MANY_ROWS, SEVERAL, WELL_SEEN
from calib_bnn.exceptions import AmbiguousScoresWarning

# Enough to show which column a class follows.
ROWS_A_CLASS = 20
# The assignment of columns to classes takes cubic time.
_MOST_ASSIGNED = 1000


def scores_fall(scores: NDArray[Any], codes: Ints, weights: Floats) -> bool:
    """For more than two classes, where distances or losses may have been taken for scores."""
    rows = probe_rows(*scores.shape)
    scores, rest = scores[rows], (codes[rows], weights[rows], scores.shape[1])
    return (
        excess_hits(scores.argmax(axis=1), *rest) < 0
        and excess_hits(scores.argmin(axis=1), *rest) > 2 * PLAIN
    )


def naming(argument: str) -> str:
    return f"{argument}=[...]" + " (--classes in the shell)" * (argument == "classes")


def check_order(
    scores: NDArray[Any],
    codes: Ints,
    weights: Floats,
    classes: NDArray[Any],
    argument: str = "classes",
    *,
    may_fall: bool = False,
) -> None:
    """Refuse an assumed order of the columns where the labels follow another.

    ``codes`` are columns, and ``argument`` is how users name those. If the scores ``may_fall``,
    the other order must also fit far better than the lowest score does.
    """
    rows = distinct_rows(weights, probe_size(scores.shape[1]))
    leanings = leanings_of(scores[rows])
    if len(rows) < ROWS_A_CLASS * len(classes) and np.mean(_picks(leanings) == codes[rows]) < 0.05:
        # Among many classes, the probe holds too few rows of each.
        rows = distinct_rows(weights, ROWS_A_CLASS * _MOST_ASSIGNED)
        leanings = _in_blocks(leanings_of, scores, rows)
    check_leanings(
        leanings,
        codes[rows],
        weights[rows],
        classes,
        argument,
        is_lone=scores.shape[1] == 1,
        lowest=_in_blocks(partial(np.argmin, axis=1), scores, rows) if may_fall else None,
    )


def _in_blocks(of_rows: Callable, scores: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """One number for each of ``rows``, without a copy of all their columns."""
    blocks = row_blocks(len(rows), scores.shape[1])
    return np.concatenate([of_rows(scores[rows[block]]) for block in blocks])


def leanings_of(scores: NDArray[Any]) -> Ints | Floats:
    """All that an order is judged by: each row's top column, or for two classes its margin."""
    return scores.argmax(axis=1) if scores.shape[1] > 2 else _margins(scores)


def check_leanings(
    leanings: Ints | Floats,
    codes: Ints,
    weights: Floats,
    classes: NDArray[Any],
    argument: str,
    *,
    is_lone: bool,
    lowest: Ints | None = None,
) -> None:
    """``check_order`` on a sample of distinct rows, each of some weight."""
    picks, n_classes = _picks(leanings), len(classes)
    # The order of numbers is a convention, but that of names is only a guess.
    least = PLAIN if classes.dtype.kind in "OU" else SURE
    if _count_movable(picks, codes, n_classes) < least**2:
        return
    if n_classes > 2 and classes.dtype.kind in "iuf" and lowest is None:
        _check_first_label(picks, codes, weights, classes, argument)
    # Each class counts alike, or a model that always picks a rare class would seem out of order.
    totals = np.bincount(codes, weights, n_classes)
    shares = weights / totals[codes]
    # The best of all orders gains something by chance, so each half is judged by the other's.
    is_odd, placed = np.random.default_rng(0).random(len(codes)) < 0.5, codes.copy()
    for half in (is_odd, ~is_odd):
        places = _best_places(picks[half], codes[half], shares[half], n_classes)
        placed[~half] = places[codes[~half]]
    # A class without rows gives up its column at no cost, even to picks that tell nothing.
    if not totals.all() and excess_hits(picks, placed, as_rows(weights), n_classes) < PLAIN:
        return
    readings = [picks] if lowest is None else [picks, lowest]
    if all(is_far_better(picks == placed, picked == codes, shares, least) for picked in readings):
        better = classes[np.argsort(_best_places(picks, codes, shares, n_classes))]
        refuse(_describe_order(classes, better, argument, is_lone=is_lone))


def _describe_order(
    classes: NDArray[Any], better: NDArray[Any], argument: str, *, is_lone: bool
) -> str:
    seen, remedy = "The columns were taken for the classes", naming(argument)
    # Where the evidence is thin, falling scores look like another order.
    may_fall = argument == "classes" and len(classes) > 2
    if is_lone:
        seen = "The lone column was taken for the score of the second of"
    if len(classes) > SEVERAL:
        moved = np.flatnonzero(classes != better)
        seen = f"The columns {preview(moved)} were taken for the classes"
        classes, better = classes[moved], better[moved]
    elif argument == "classes":
        remedy = f"classes=[...] (--classes={','.join(map(str, better))!r} in the shell)"
    return (
        f"{seen} {preview(classes, SEVERAL)}, but the labels fit the order "
        f"{preview(better, SEVERAL)} far better. Name the class of each column with {remedy}, in "
        "the order that you know is right."
    ) + " If the scores are distances, losses or ranks, pass -X instead." * may_fall


def advantage(scores: NDArray[Any], codes: Ints, others: Ints) -> float:
    """How much better the rows fit the columns ``codes`` than ``others``, in standard errors."""
    if scores.shape[1] <= 2:
        return rise(_margins(scores), codes == 1)
    picks = scores.argmax(axis=1)
    gains = 1.0 * (picks == codes) - (picks == others)
    return float(gains.sum() / np.sqrt(gains @ gains + 1))


def _count_movable(picks: Ints, codes: Ints, n_classes: int) -> int:
    """The rows whose class picks one other column again and again, and more often than its own."""
    is_hit = picks == codes
    hits = np.bincount(codes[is_hit], minlength=n_classes)
    pairs, counts = np.unique((codes * n_classes + picks)[~is_hit], return_counts=True)
    return int(counts[counts > np.maximum(hits[pairs // n_classes], 1)].sum())


def _picks(leanings: Ints | Floats) -> Ints:
    """The top column. Of two classes, one may be so rare that it is never on top."""
    if leanings.dtype.kind == "i":
        return leanings.astype(np.intp)
    median = np.median(leanings)
    # Most rows may tie there, as a forest's do, so they join the smaller side.
    is_above, is_below = leanings > median, leanings < median
    has_more_above = np.count_nonzero(is_above) >= np.count_nonzero(is_below)
    return (is_above if has_more_above else ~is_below).astype(np.intp)


def _margins(scores: NDArray[Any]) -> Floats:
    finite = np.maximum(scores[:, :2], -HUGE, dtype=np.float64)
    if finite.min() >= 0 and finite.max() <= 1:  # A difference would round small ones away.
        finite = np.log(finite + 1e-300)
    return finite[:, 0] if scores.shape[1] == 1 else finite[:, 1] - finite[:, 0]


def _best_places(picks: Ints, codes: Ints, weights: Floats, n_classes: int) -> Ints:
    """For each class, the column under which most rows would be hits."""
    misses = np.bincount(np.append(codes, picks), np.tile(picks != codes, 2), n_classes)
    moving = np.argsort(-misses, kind="stable")[: min(np.count_nonzero(misses), _MOST_ASSIGNED)]
    size, places = len(moving), np.arange(n_classes)
    slots = np.full(n_classes, size)
    slots[moving] = np.arange(size)
    hits = np.bincount(slots[codes] * (size + 1) + slots[picks], weights, (size + 1) ** 2)
    gains = hits.reshape(size + 1, -1)[:size, :size] + 1e-9 * np.eye(size)
    places[moving] = moving[linear_sum_assignment(gains, maximize=True)[1]]
    return places


def _check_first_label(
    picks: Ints, codes: Ints, weights: Floats, classes: NDArray[Any], argument: str
) -> None:
    """As where -1 marks a missing label and a class has no row, or labels count from 1."""
    n_classes = len(classes)
    if classes[0] == 0 and classes[-1] == n_classes - 1 and codes.min() == 0:
        return
    for first in (0, 1):
        places = (classes[codes].astype(float) - first).clip(0, n_classes - 1).astype(np.intp)
        if (
            is_far_better(picks + first == classes[codes], picks == codes, weights)
            and excess_hits(picks, places, as_rows(weights), n_classes) > PLAIN
        ):
            refuse(
                f"The columns were taken for the classes {preview(classes)}, but the labels fit "
                f"the classes {first} to {first + n_classes - 1} far better. Drop any rows whose "
                f"label marks padding or a missing value, and name columns with {naming(argument)}."
            )


def check_columns(
    scores: NDArray[Any], codes: Ints, weights: Floats, classes: NDArray[Any]
) -> None:
    """For a calibrator's columns that nothing named. ``codes`` are columns."""
    if scores.shape[1] == 2:
        _check_one_model(scores, codes, weights)
    # A map can turn two classes round, and some maps more.
    elif scores.shape[1] > 2:
        # Columns in another order can also put the true class last, as falling scores do.
        if not (may_fall := scores_fall(scores, codes, weights)):
            check_timing(scores, codes)
            _check_classes_without_rows(scores, codes, weights, classes)
        check_order(scores, codes, weights, classes, may_fall=may_fall)


def _check_one_model(scores: NDArray[Any], codes: Ints, weights: Floats) -> None:
    """One model's two logits tell the classes apart by their difference: all that a map sees."""
    rows = probe_rows(*scores.shape)
    pair = np.maximum(scores[rows], -HUGE, dtype=np.float64)
    for winners, confidence in (pair.T, pair.T[::-1]):
        is_confidence = 0.5 <= confidence.min() <= confidence.max() <= 1 and np.any(confidence < 1)
        if len(pair) > MANY_ROWS and is_confidence and set(np.unique(winners)) == {0, 1}:
            refuse(
                "X's two columns look like a predicted class and the confidence in it. Pass "
                "np.where(predicted == 1, confidence, 1 - confidence); or, if they are the scores "
                f"of two classes, name those with {naming('classes')}."
            )
    rest = codes[rows] == 1, as_rows(weights[rows])
    best = max(abs(rise(values, *rest)) for values in (*pair.T, pair.sum(axis=1)))
    if best > SURE and abs(rise(_margins(pair), *rest)) < 0.8 * best:
        refuse(
            "X's two columns do not look like one model's scores of two classes: their difference "
            "tells the labels apart far worse than their sum, or one of them alone. For two "
            "models' scores, pass one, or list the other in BNNCalibrator(covariates=[...]) "
            "(--scores and --covariates in the shell). For two yes-or-no targets, use "
            "MultilabelCalibrator, or fit on each column alone. If they are classes, name them "
            f"with {naming('classes')}."
        )


def check_timing(scores: NDArray[Any], codes: Ints) -> None:
    """For rows in their order in time, as the tokens of a text are."""
    n_rows = probe_size(scores.shape[1])
    picks, codes = scores[:n_rows].argmax(axis=1)[1:-1], codes[:n_rows]
    is_hit, ones = picks == codes[1:-1], np.ones(len(picks))
    for others, where, remedy in (
        (codes[2:], "next", "logits[:, :-1] with labels[:, 1:]"),
        (codes[:-2], "previous", "logits[:, 1:] with labels[:, :-1]"),
    ):
        would_hit = picks == others
        if (
            would_hit.sum() > 2 * is_hit.sum()
            and is_far_better(would_hit, is_hit, ones)
            and excess_hits(picks, others, ones, scores.shape[1]) > SURE
        ):
            refuse(
                f"The top score gives the {where} position's label {would_hit.mean():.0%} of the "
                f"time, and its own {is_hit.mean():.0%}, so the two are one place apart, as a "
                f"language model's inputs and outputs are. To shift them, pass {remedy}. If they "
                f"are aligned, give the calibrator {naming('classes')}."
            )


def _check_classes_without_rows(
    scores: NDArray[Any], codes: Ints, weights: Floats, classes: NDArray[Any]
) -> None:
    """A class may be rare, but its column may also be another target's or another model's."""
    n_classes = len(classes)
    counts = np.bincount(codes, weights, n_classes)
    seen, rows = np.flatnonzero(counts), probe_rows(*scores.shape)
    scores, codes, weights = scores[rows], codes[rows], as_rows(weights[rows])
    if not 1 < len(seen) < n_classes or len(codes) <= MANY_ROWS:
        return
    message = (
        f"X has {n_classes} columns, but {n_classes - len(seen)} of those classes have no row: the "
        f"labels are {preview(classes[seen])}. Pass one model's scores for one target. For several "
        "yes-or-no targets, use MultilabelCalibrator, or fit on each column alone; "
        "MultiOutputClassifier gives each calibrator all the columns. Other models' scores go in "
        f"BNNCalibrator's covariates. If the columns are right, name them with {naming('classes')}."
    )
    if seen.tolist() == [0, 1]:
        trend = rise(_margins(scores), codes == 1, weights)
        others = [abs(rise(column, codes == 1, weights)) for column in scores[:, :SEVERAL].T]
        if trend < -PLAIN or (trend < PLAIN and max(others) > SURE):
            refuse(message)
    if seen[-1] == len(seen) - 1 and n_classes % len(seen) == 0:
        of_last_model = scores[:, -len(seen) :].argmax(axis=1)
        first_hits = excess_hits(scores[:, : len(seen)].argmax(axis=1), codes, weights, len(seen))
        if excess_hits(of_last_model, codes, weights, len(seen)) > max(SURE, first_hits / 2):
            refuse(message)
    n_offered = np.count_nonzero(scores.max(axis=0) > np.float64(-HUGE))  # The rest is padding.
    if counts[seen].min() >= WELL_SEEN and 2 * len(seen) <= n_offered:
        advise(message, AmbiguousScoresWarning)


def check_ranks(scores: NDArray[Any], ranks: Ints, weights: Floats) -> None:
    """Labels that count from 1, or that say "right" with a 1, may all be valid ranks too."""
    weights = as_rows(weights)
    first, second = np.bincount(ranks, weights, minlength=2)[:2]
    seen = ""
    if scores.shape[1] > 1 and second - first > SURE * np.sqrt(first + second):
        seen = f"{np.sum(ranks == 1):,} rows have the label 1, and {np.sum(ranks == 0):,} have 0"
    elif rise(scores[:, 0], ranks == 0, weights) < -SURE:
        seen = "The label 0 goes with the lower top scores"
    if seen:
        refuse(
            f"{seen}. With top-k scores the label 0 says that the answer with the largest score is "
            f"right, and {scores.shape[1]} that none of the scored ones is. Renumber the labels; "
            f"or, if they do count from 0, list the ranks with {naming('classes')}."
        )
