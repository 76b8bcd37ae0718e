"""The rows that a report judges."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.arrays import Flags, Floats, Ints
from calib_bnn._inputs.weights import are_counts

LEVEL = 0.95
N_FOLDS = 5
SIDES = ("before", "after")


class HeldOut(NamedTuple):
    """Labels, with their probabilities before and after a calibrator that has not seen them."""

    labels: NDArray[Any]  # column indices, or a label matrix
    weights: Floats
    before: Floats
    after: Floats
    classes: NDArray[Any]  # or the names of the labels
    weight_type: str
    groups: Ints | None = None

    @property
    def is_matrix(self) -> bool:
        return self.labels.ndim == 2

    @property
    def is_binary(self) -> bool:
        return not self.is_matrix and len(self.classes) == 2

    def count_rows(self) -> float:
        """As the user would count them: a whole weight is that many rows, even of copies."""
        is_auto = self.weight_type == "auto"
        are_rows = self.weight_type == "counts" or (is_auto and are_counts(self.weights))
        return float(self.weights.sum() if are_rows else np.count_nonzero(self.weights))

    def known_columns(self) -> list[int]:
        """The labels of a matrix that some row with weight knows."""
        return np.flatnonzero(self.weights @ ~np.isnan(self.labels)).tolist()

    def against_rest(self, column: int) -> tuple[Flags, Flags]:
        """Where one class or label is known, and where it applies."""
        if self.is_matrix:
            return ~np.isnan(self.labels[:, column]), self.labels[:, column] == 1
        return np.ones(len(self.labels), bool), self.labels == column

    def weighing(self, known: Any = slice(None)) -> dict[str, Any]:
        """The arguments of a metric for these rows, or for those whose label is ``known``."""
        groups = None if self.groups is None else self.groups[known]
        if groups is not None and groups.min() == groups.max():  # A label known in one group.
            groups = None
        return {
            "sample_weight": self.weights[known],
            "weight_type": self.weight_type,
            "groups": groups,
        }

    def turned(self) -> "HeldOut":
        """With two classes in the other order, which makes the first the event."""
        sides: dict[str, Any] = {side: getattr(self, side)[:, ::-1] for side in SIDES}
        return self._replace(labels=1 - self.labels, classes=self.classes[::-1], **sides)

    def take(self, rows: NDArray[Any] | slice) -> "HeldOut":
        parts = "labels", "weights", *SIDES, *["groups"] * (self.groups is not None)
        return self._replace(**{name: getattr(self, name)[rows] for name in parts})
