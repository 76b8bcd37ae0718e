"""Telling a table of counts from weighted rows of graded scores, by how many rows each label has.

A table has a row for each label in each of its segments. In a sample the likelier label has more.
"""

import numpy as np

from calib_bnn._inputs.arrays import Flags, Floats, Ints

# A count this large is in every segment, and this many rows show their proportions.
_LARGE_COUNT, _MANY_ROWS = 30, 30


def is_count_table(ties: Ints, labels: Ints, weights: Floats) -> bool:
    """Whether most of the weight lies on scores with as many rows of one label as of another."""
    owners, n_rows, totals = _tally_cells(ties, labels, weights)
    fewest, most, has_rival = _rows_by_tie(owners, n_rows)
    return bool(np.bincount(owners, totals)[has_rival & (fewest == most)].sum() > weights.sum() / 2)


def are_surveyed(ties: Ints, labels: Ints, weights: Floats) -> bool:
    """Whether rows of tied scores are plainly no table, though their weights are whole and large.

    Here alone, a whole weight can differ from repeated rows.
    """
    owners, n_rows, totals = _tally_cells(ties, labels, weights)
    if not (is_heavy := totals > _LARGE_COUNT * n_rows).any():
        return False
    fewest, most, has_rival = _rows_by_tie(owners[is_heavy], n_rows[is_heavy])
    n_most = most[has_rival].sum()
    return bool(n_most >= _MANY_ROWS and fewest[has_rival].sum() < 2 / 3 * n_most)


def _tally_cells(ties: Ints, labels: Ints, weights: Floats) -> tuple[Ints, Ints, Floats]:
    """For each label at each score, in the order of the ties: its tie, rows and weight."""
    width = labels.max() + 1
    cells, codes, n_rows = np.unique(ties * width + labels, return_inverse=True, return_counts=True)
    return cells // width, n_rows, 1.0 * np.bincount(codes, weights)


def _rows_by_tie(owners: Ints, n_rows: Ints) -> tuple[Ints, Ints, Flags]:
    """For each tie: the fewest and the most rows of a label, and whether it has several labels."""
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    fewest, most = (extreme.reduceat(n_rows, starts) for extreme in (np.minimum, np.maximum))
    return fewest, most, np.diff(starts, append=len(owners)) > 1
