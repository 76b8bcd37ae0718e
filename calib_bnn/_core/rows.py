"""The checked rows that every fit starts from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.arrays import Floats, Ints, row_keys
from calib_bnn._inputs.sampling import with_replacement


class CalibrationSet(NamedTuple):
    """Validated rows. A class may have no row, and there may be one row only."""

    logits: Floats  # (n, K), finite and read-only; float32 where the user's scores were
    labels: Ints  # (n,), column indices
    weights: Floats  # (n,), positive: how many independent observations each row is worth
    groups: Ints | None = None  # (n,), equal for rows that must stay on one side of a split
    is_sampled: bool = False  # whether each row is one observation, however much it weighs
    is_shuffled: bool = False  # whether they stand in the order of their hashes, which is random

    @property
    def n_classes(self) -> int:
        return self.logits.shape[1]

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def weight_type(self) -> str:
        """Under which an inner fit takes these weights as they are, and does not read them anew."""
        return "sampling" if self.is_sampled else "counts"

    def class_weights(self) -> Floats:
        return np.bincount(self.labels, self.weights, self.n_classes).astype(np.float64)

    def take(self, rows: Ints | slice | NDArray[np.bool_]) -> "CalibrationSet":
        parts = self.logits[rows], self.labels[rows], self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        keeps_order = isinstance(rows, slice) or rows.dtype == bool
        return CalibrationSet(*parts, groups, self.is_sampled, self.is_shuffled and keeps_order)

    def sample_rows(self, size: int) -> Ints | slice:
        """A random sample of at most ``size`` rows, for ``take`` or any array that runs beside.

        Of shuffled rows it is the first, which cost no copy and do not depend on the order in which
        the user gave them. ``merged`` shuffles; code that sorts by ``row_keys`` itself says so
        with ``is_shuffled=True``.
        """
        return slice(size) if self.is_shuffled else with_replacement(len(self.labels), size)

    def reweighed(self, weights: Floats) -> "CalibrationSet":
        return self._replace(weights=weights).take(weights > 0)

    def merged(self) -> "CalibrationSet":
        """Each distinct row once, with its total weight, shuffled by a hash of its values.

        A fit that samples these rows cannot tell weights from repeats, nor one order from another.
        """
        first, totals = self.distinct()
        return self.take(first)._replace(weights=totals, is_shuffled=True)

    def keys(self) -> NDArray[np.uint64]:
        """A hash of each row's scores, label and group."""
        keys = row_keys(self.logits) + self.labels.astype(np.uint64)
        return keys if self.groups is None else keys + row_keys(self.groups[:, None])

    def distinct(self) -> tuple[Ints, Floats]:
        """Where the merged rows are, shuffled, and their weights. No row spans two groups."""
        keys = self.keys()
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        is_first = np.r_[True, keys[1:] != keys[:-1]]
        del keys  # On millions of short rows, each of these arrays is a fifth of the input.
        totals = np.add.reduceat(self.weights[order], np.flatnonzero(is_first), dtype=np.float64)
        return order[is_first], totals
