"""What the values of the chosen columns, and their labels, say against that choice."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from calib_bnn._core.reading import ScoreReader
from calib_bnn._inputs.arrays import Floats, Ints, row_blocks
from calib_bnn._inputs.scores import sums_to
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import Table

# With fewer rows, logits may stay within [0, 1] by chance.
_ROWS_FOR_A_KIND = 30


def check_one_scale(table: Table, columns: list[int], logits: Floats) -> None:
    """For three or more columns, taken for logits only because there is one for each class."""
    spreads = logits.std(axis=0)
    if spreads.max() > 100 * np.sort(spreads)[-2] > 0:
        raise InputError(
            f"{table.name}: {table.quote(columns)} do not look like one model's scores: "
            f"{table.quote([columns[spreads.argmax()]])} varies over 100 times as much as the "
            "rest. Name the score columns with --scores."
        )


@contextmanager
def about(table: Table, columns: list[int]) -> Iterator[None]:
    """Say which columns of which file a calibrator's own rule has refused."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{table.name}, {table.quote(columns)}: {error}") from None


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
