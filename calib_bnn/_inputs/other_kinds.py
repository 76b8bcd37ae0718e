"""New scores of another kind than the fit saw. What is out of range is refused as it is read."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.advice import advise, refuse
from calib_bnn._inputs.arrays import Flags, row_keys
from calib_bnn._inputs.sampling import probe_rows
from calib_bnn._inputs.scores import OVERSHOOT, sums_to
from calib_bnn.exceptions import AmbiguousScoresWarning

# Fewer rows may have been typed in to try the map out.
_TELLING_ROWS = 10
# A rare event's few rows can all lie far out.
_LARGE_BATCH = 25
# A service judges millions of batches.
_NO_CHANCE = 1e-9


class Fitted(NamedTuple):
    input_type: str
    is_stated: bool
    least: float
    most: float
    unit_share: float


def _like_shares_of(total: float, scores: NDArray[Any]) -> Flags:
    is_inside: Any = ((scores >= 0) & (scores <= total * (1 + OVERSHOOT))).all(axis=1)
    return is_inside if scores.shape[1] == 1 else is_inside & sums_to(total, scores.clip(0, total))


def share_like_probabilities(scores: NDArray[Any]) -> float:
    """By Laplace's rule, so that a few rows rule nothing out."""
    probe = scores[probe_rows(*scores.shape)]
    is_like = _like_shares_of(1, probe) | (probe.shape[1] > 1) & _like_shares_of(100, probe)
    return float(is_like.sum() + 1) / (len(probe) + 2)


def check_kind(scores: NDArray[Any], fitted: Fitted) -> None:
    is_lone = scores.shape[1] == 1
    if len(scores) < _TELLING_ROWS or fitted.input_type not in ("logits", "percent"):
        return
    if not is_lone and (fitted.input_type == "percent" or scores[0].min() < 0):
        return
    if is_lone and fitted.most == np.inf:  # Older files hold no range.
        return
    if not (seen := _describe(scores[probe_rows(*scores.shape)], fitted)):
        return
    message = (
        f"These scores {seen}, but the calibrator was fitted on {fitted.input_type}. Give it the "
        "same kind of score that it was fitted on."
    )
    if not is_lone:
        refuse(message)
    elif fitted.input_type == "percent":
        refuse(f"{message} If these are small percentages, pass them with some ordinary rows.")
    elif fitted.is_stated:  # Margins may truly lie there, so the user's word counts.
        advise(message, AmbiguousScoresWarning)
    else:
        refuse(
            f"{message} If these are such margins, say so with set_params(input_type='logits') "
            "(--input-type logits in the shell)."
        )


def _describe(scores: NDArray[Any], fitted: Fitted) -> str | None:
    is_lone = scores.shape[1] == 1
    for total, name in ((1, "probabilities"), (100, "percentages"))[: 1 if is_lone else 2]:
        was_alike = 0 <= fitted.least <= fitted.most <= total * (1 + OVERSHOOT)
        if not was_alike and _like_shares_of(total, scores).all():
            n_draws = _count_draws(scores)
            if n_draws >= _TELLING_ROWS and fitted.unit_share**n_draws < _NO_CHANCE:
                return f"look like {name}"
    reach = (fitted.most - fitted.least) / 2
    if is_lone and len(scores) >= _LARGE_BATCH and reach > 0:
        below, above = np.mean(scores < fitted.least - reach), np.mean(scores > fitted.most + reach)
        # A wider spread on both sides, or some rows far out, is extrapolation.
        is_far = max(below, above) == 1 or (above > 0.25 and _like_shares_of(100, scores).all())
        if is_far and _count_draws(scores) >= _TELLING_ROWS:
            return (
                f"lie from {scores.min():.3g} to {scores.max():.3g}, far from the usual "
                f"{fitted.least:.3g} to {fitted.most:.3g}"
            )
    return None


def _count_draws(scores: NDArray[Any]) -> int:
    """The distinct rows, unless they were chosen: an identity, a grid or a slice of sorted rows."""
    if len(np.unique(scores)) <= 2:
        return 1
    if scores.shape[1] == 1:
        steps = np.diff(scores[:, 0].astype(np.float64))
        is_sorted = steps.min() >= 0 or steps.max() <= 0
        if is_sorted and (np.allclose(steps, steps[0], rtol=1e-3) or np.ptp(scores) < 0.25):
            return 1
    return len(np.unique(row_keys(scores)))
