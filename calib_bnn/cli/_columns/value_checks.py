"""What the values of the chosen columns, and their labels, say against that choice."""

import math
import warnings
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from calib_bnn._core.reading import ScoreReader
from calib_bnn._inputs.agreement import rise
from calib_bnn._inputs.arrays import Floats, Ints, row_blocks
from calib_bnn._inputs.headers import words
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn._inputs.scores import sum_tolerance
from calib_bnn.cli._tables.cells import as_text
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import RowBatch, Table

_SUMMARY_WORDS = {"total", "totals", "sum", "mean", "average"}
# With fewer rows, logits may stay within [0, 1] by chance.
_ROWS_FOR_A_KIND = 30


def separation(scores: Floats, codes: Ints) -> float:
    return rise(scores, codes == 1, np.ones(len(codes)))


def check_one_model(table: Table, columns: list[int], logits: Floats, codes: Ints) -> None:
    """Refuse columns that were taken for logits only because there is one for each class."""
    doubt = f"{table.name}: {table.quote(columns)} do not look like one model's scores"
    if len(columns) == 2:
        # Two logits of one model tell the classes apart by their difference; two others do not.
        alone = [abs(separation(column, codes)) for column in logits.T]
        if max(alone) - abs(separation(logits[:, 1] - logits[:, 0], codes)) > 3:
            raise InputError(
                f"{doubt} of two classes: {table.quote([columns[np.argmax(alone)]])} alone fits "
                "the labels far better. Name one column, or both, with --scores."
            )
    elif (spreads := logits.std(axis=0)).max() > 100 * np.sort(spreads)[-2] > 0:
        raise InputError(
            f"{doubt}: {table.quote([columns[spreads.argmax()]])} varies over 100 times as much as "
            "the rest. Name the score columns with --scores."
        )


def check_order(
    table: Table, columns: list[int], classes: list[Any], scores: Floats, codes: Ints
) -> None:
    """Refuse an assumed order of the classes when the labels plainly follow another."""
    n_classes = len(classes)
    if scores.shape[1] == 1:
        predicted = (scores[:, 0] > np.median(scores)).astype(int)
    else:
        predicted = scores.argmax(axis=1)
    pairs = np.bincount(codes * n_classes + predicted, minlength=n_classes**2)
    counts = np.bincount(codes, minlength=n_classes).clip(min=1)[:, None]
    recalls = pairs.reshape(n_classes, -1) / counts
    labels, places = linear_sum_assignment(recalls + 1e-9 * np.eye(n_classes), maximize=True)
    moved = labels[labels != places]
    best, assumed = recalls[moved, places[moved]], recalls[moved, moved]
    # The best of all K! orders gains something by chance; this is far beyond that.
    chance = 3 + math.sqrt(2 * math.lgamma(n_classes + 1))
    if (best - assumed).sum() > chance * math.sqrt(((best + assumed) / counts[moved, 0]).sum()):
        better = ",".join(str(classes[label]) for label in np.argsort(places))
        raise InputError(
            f"{table.name}: the header does not name the classes, and the labels contradict the "
            f"order {listing(map(quote, classes))} for {table.quote(columns)}. They "
            f"fit --classes={better!r} far better. Pass that, or the order that you know is right."
        )


def sums_to(total: float, scores: Floats) -> NDArray[np.bool_]:
    """The rows that are a share of ``total`` for each class, but for rounding."""
    return np.abs(scores.sum(axis=1) / total - 1) <= sum_tolerance(scores.shape[1])


def check_readable(
    table: Table, columns: Sequence[int], scores: Floats, rows: Ints, reader: ScoreReader
) -> None:
    """Apply the calibrators' own rules, but name the file's row and column where they fail."""

    def fails(start: int, stop: int) -> bool:
        try:
            reader.logits(scores[start:stop])
        except ValueError:
            return True
        return False

    for block in row_blocks(*scores.shape):
        if fails(start := block.start, block.stop):
            row = bisect_left(range(block.stop), True, start, key=lambda row: fails(start, row + 1))
            place = int(np.argmax(np.abs(scores[row] - reader.certainty / 2)))
            remedy = "Give fit and apply the same kind of score, and say which with --input-type."
            if reader.is_logarithm and scores[row].max() > 0:
                place = int(scores[row].argmax())
                cause = f"{scores[row, place]:g} is above 0, and so no log-probability. {remedy}"
            elif reader.rest_rounding is not None:
                place = int(np.argmax(np.diff(scores[row], prepend=scores[row, 0]) > 0))
                cause = (
                    "top-k log-probabilities must fall from each column to the next, and their "
                    "probabilities must sum to 1 at most. Check the row, and the order in --scores."
                )
            elif reader.input_type == "probabilities":
                cause = (
                    f"{scores[row, place]:g} is not a probability from 0 to {reader.certainty:g}. "
                    f"{remedy}"
                )
            else:
                cause = "every score of the row is minus infinity, which rules out every class."
            raise table.cell_error(rows[row], columns[place], cause)


def check_assumed_logits(
    table: Table, columns: Sequence[int], scores: Floats, rows: Ints, *, is_lone: bool
) -> None:
    """For scores that are read as logits only because they are not all probabilities.

    ``is_lone``: each column stands alone, so a row has no sum to go by.
    """
    for total in (1,) if is_lone else (1, 100):
        is_stray = (scores < 0) | (scores > total)
        fits = ~is_stray
        if not is_lone:
            fits = fits.all(axis=1) & sums_to(total, scores.clip(0, total))
        # One mistyped probability must not turn all the others into logits. Without a sum to go
        # by, it takes more to tell probabilities from margins.
        if is_stray.any() and fits.mean() >= (0.95 if is_lone else 0.8):
            row, place = np.argwhere(is_stray)[0]
            unit = "rows" if fits.size == len(rows) else "cells"
            cause = (
                f"{scores[row, place]:g} is not from 0 to {total}, but {fits.sum():,} of "
                f"{fits.size:,} {unit} look like probabilities. Correct it, or pass --input-type "
                "logits if they are logits."
            )
            raise table.cell_error(rows[row], columns[place], cause)


def check_one_kind(table: Table, columns: list[int], scores: Floats) -> None:
    """For the scores of separate labels, which may come from separate models, read as logits."""
    low, high = scores.min(axis=0), scores.max(axis=0)
    is_inside = (low >= 0) & (high <= 1)
    if len(scores) >= _ROWS_FOR_A_KIND and (is_probability := is_inside & (low < high)).any():
        raise InputError(
            f"{table.name}: {table.quote([columns[is_probability.argmax()]])} looks like "
            f"probabilities, but {table.quote([columns[is_inside.argmin()]])} is not from 0 to 1. "
            "Give every label the same kind of score, or say which it is with --input-type."
        )


def check_ranks(table: Table, scores: Floats, ranks: Ints, weights: Floats | None) -> None:
    """Labels that count from 1, or that say "right" with a 1, may all be valid ranks too."""
    rule = (
        "With --input-type top_k the label 0 says that the answer with the largest score is right, "
        f"and {scores.shape[1]} that none of the scored ones is. Renumber the labels"
    )
    if scores.shape[1] == 1:
        if separation(scores[:, 0], ranks) > 3:
            raise InputError(f"{table.name}: the label 1 goes with the higher scores. {rule}.")
        return
    first, second = np.bincount(ranks, weights, minlength=2)[:2]
    if second - first > 3 * math.sqrt(first + second):
        seen = f"{table.name}: {second:,.0f} rows have the label 1, and {first:,.0f} have 0."
        if not first:
            raise InputError(f"{seen} {rule}.")
        warnings.warn(f"{seen} {rule} if they count from 1.", stacklevel=2)


def check_last_row(
    table: Table, batch: RowBatch, kept: list[int], last: Floats, sums: Floats, n_rows: int
) -> None:
    """A spreadsheet's row of totals looks like any other row of logits, but for its sums."""
    if n_rows < 3 or not np.isfinite(sums).all():
        return
    if any(np.allclose(last, (sums - last) / n, rtol=0.01, atol=0.01) for n in (1, n_rows - 1)):
        for column in kept:
            cell = as_text(batch.columns[column][-1:])[0].as_py()
            if _SUMMARY_WORDS.intersection(words(cell)):
                cause = f"{quote(cell)} sums up the other rows, and is no example. Remove the row."
                raise table.cell_error(batch.rows[-1], column, cause)
