"""Covariates that float32 cannot hold, such as long codes or the minutes of one day."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calib_bnn._core.maps import Map
from calib_bnn._covariates.effects import Effects, Levels, Smooth
from calib_bnn._records.record import parts_of

_LARGEST_EXACT = 2**24  # float32 holds every whole number up to here
# How far rounding may move a segment's weights, which are in log-odds.
_NEGLIGIBLE_SHIFT = 5e-4


def too_fine_for_float32(covariates: Sequence[Any], fitted: Map) -> tuple[str, ...]:
    """The names of the covariates whose rounding would change the answer."""
    with np.errstate(over="ignore", invalid="ignore"):
        columns = {term.column for term in parts_of(fitted, Levels) if _loses_a_level(term)}
        columns |= {one.term.column for one in parts_of(fitted, Effects) if _is_too_steep(one)}
    return tuple(covariates[column].name for column in sorted(columns))


def _loses_a_level(term: Levels) -> bool:
    return bool(np.any(term.values.astype(np.float32) != term.values))


def _is_too_steep(effects: Effects) -> bool:
    if not isinstance(term := effects.term, Smooth):
        return False
    sizes = np.abs(term.knots)
    if sizes.max() <= _LARGEST_EXACT and np.all(sizes == np.rint(sizes)):
        return False
    rounding = np.spacing(np.maximum(sizes[:-1], sizes[1:]).astype(np.float32)) / 2
    slopes = np.abs(term.shapes @ effects.mean).max(axis=1) / np.diff(term.knots)
    return not np.all(slopes * rounding <= _NEGLIGIBLE_SHIFT)


def refuse_float32(names: Sequence[str], remedy: str) -> None:
    if names:
        raise ValueError(
            f"float32 cannot tell the values of {', '.join(map(repr, names))} apart, so this "
            f"export would answer wrongly. {remedy} Or fit again with codes as "
            "categories (text), and times or other large numbers less an offset."
        )
