"""Reading one batch of a monitored stream, in the light of the batches before it."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._evaluation.predictions import (
    Predictions,
    Probabilities,
    read_predictions,
    read_probabilities,
)
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Floats, Ints, check_length, preview, unwrap
from calib_bnn._inputs.covariates import categories_of, encode
from calib_bnn._inputs.labels import headers_of, read_groups, read_labels
from calib_bnn._inputs.segments import MISSING
from calib_bnn.exceptions import AmbiguousScoresWarning

# Each segment has bets on each class, and the state must stay small.
_MOST_SEGMENTS, _MOST_PAIRS = 1000, 100_000


class Batch(NamedTuple):
    proba: Probabilities
    codes: Ints  # the column of each row's label
    weights: Floats
    segments: Ints  # places among the stream's segments, or -1
    times: Floats
    groups: tuple[list[str], Ints] | None  # the names, and each row's place among them
    has_weights: bool
    has_times: bool


def read_first(y_true: Any, y_proba: Any, labels: Any, sample_weight: Any) -> Predictions:
    # Labels that are column numbers leave no doubt of the order: to contradict it is a finding.
    are_numbers = np.asarray(unwrap(y_true, "y_true")).dtype.kind in "biuf"
    with already_judged(AmbiguousScoresWarning) if are_numbers else nullcontext():
        return read_predictions(y_true, y_proba, labels, sample_weight)


def read_later(
    y_true: Any, y_proba: Any, labels: Any, sample_weight: Any, classes: NDArray[Any]
) -> Predictions:
    if (n_classes := read_probabilities(y_proba).n_classes) != len(classes):
        raise ValueError(
            f"y_proba is for {n_classes} classes, but earlier batches had {len(classes)}: "
            f"{preview(classes)}. For a model with other classes, start a new monitor."
        )
    if labels is not None and read_labels(labels, name="labels").tolist() != classes.tolist():
        raise ValueError(
            f"labels is {preview(labels)}, but earlier batches had {preview(classes)}. Keep the "
            "columns in that order; for a model with other classes, start a new monitor."
        )
    return read_predictions(y_true, y_proba, classes, sample_weight)


def read_headers(table: Any, earlier: tuple[str, ...], name: str) -> tuple[str, ...]:
    """Columns go by position, so the same headers in another order would be misread."""
    headers = tuple(map(str, headers_of(table)))
    if headers != earlier and set(headers) == set(earlier):
        raise ValueError(
            f"{name} has the columns {preview(headers)}, but they came in the order "
            f"{preview(earlier)} before. Put them in that order."
        )
    return earlier or headers


def read_segments(
    segments: ArrayLike | None, n_rows: int, known: tuple[str, ...], n_classes: int
) -> tuple[tuple[str, ...], Ints]:
    """All the names so far, and each row's place among them."""
    if segments is None:
        return known, np.full(n_rows, -1)
    given, codes = _name_rows(_read_column(segments, n_rows, "segments"), "segments")
    names = tuple(dict.fromkeys([*known, *given]))
    if len(names) > (most := min(_MOST_SEGMENTS, _MOST_PAIRS // n_classes)):
        raise ValueError(
            f"segments brings the number of segments to {len(names):,}, such as {names[-1]!r}, and "
            f"a monitor keeps at most {most:,}. Cut numbers into ranges, and pool rare categories; "
            "identifiers of related rows belong in groups."
        )
    places = {name: place for place, name in enumerate(names)}
    return names, np.array([places[name] for name in given])[codes]


def read_named_groups(groups: ArrayLike | None, n_rows: int) -> tuple[list[str], Ints] | None:
    if groups is None:
        return None
    read_groups(groups, n_rows)
    return _name_rows(_read_column(groups, n_rows, "groups"), "groups")


def _read_column(values: Any, n_rows: int, name: str) -> NDArray[Any]:
    """One value stands for the whole batch."""
    # NumPy would turn a NaN among strings into text.
    is_listed = isinstance(values, list | tuple)
    column = np.asarray(unwrap(values, name), dtype=object if is_listed else None)
    if column.ndim == 0:
        return np.repeat(column, n_rows)
    if column.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"{name} has shape {column.shape}. Pass one value a row, or one for the whole batch."
        )
    check_length(name, len(column), n_rows)
    return column.ravel()


def _name_rows(column: NDArray[Any], name: str) -> tuple[list[str], Ints]:
    """As text, under which a value is the same in every batch, whatever the column's type."""
    column = np.datetime_as_string(column, "auto") if column.dtype.kind == "M" else column
    names = list(categories_of(column))
    codes = encode(column, name, "category", names)
    is_missing = np.isnan(codes)
    return names + [MISSING] * bool(is_missing.any()), np.where(is_missing, -1, codes).astype(int)
