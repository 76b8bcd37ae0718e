"""Bringing each fold's scores to the scale of the classifier that was fitted on all rows.

Under a penalty, a fit on fewer rows scores more timidly, and its intercept leans against the rows
that were left out. The fold's training rows show both, and no label is needed.
"""

import numpy as np
from scipy.special import expit, logit, softmax

from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.sampling import without_replacement

# Both classifiers score the same rows, so few of them give the ratio of their spreads.
_COMPARED_ROWS = 2000


def compared_rows(n_rows: int) -> Ints:
    """The rows on which the classifiers are compared, in their order."""
    return without_replacement(n_rows, _COMPARED_ROWS)


def to_final_scale(
    scores: Floats, own: Floats, final: Floats, weights: Floats, *, method: str, are_classes: bool
) -> Floats:
    """``scores`` under the line that gives ``own`` the mean and the spread of ``final``.

    Votes and counted shares, which reach 0, are on one scale already and are left as they are.
    """
    is_proba = method == "predict_proba"
    with np.errstate(divide="ignore", invalid="ignore"):
        link = (np.log if are_classes else logit) if is_proba else np.asarray
        logits, own, final = (link(each.astype(np.float64)) for each in (scores, own, final))
    if not (weights.any() and np.isfinite(own).all() and np.isfinite(final).all()):
        return scores
    is_joint = are_classes and logits.shape[1] > 1
    (centre, spread), (new_centre, new_spread) = (
        _moments(x, weights, is_joint) for x in (own, final)
    )
    factor = np.divide(new_spread, spread, out=np.ones_like(spread), where=spread * new_spread > 0)
    moved = (logits - centre) * factor + new_centre
    if is_proba:
        moved = softmax(moved, axis=1) if are_classes else expit(moved)
    return moved.astype(scores.dtype)


def _moments(logits: Floats, weights: Floats, is_joint: bool) -> tuple[Floats, Floats]:
    """Each column's mean and spread. ``is_joint`` columns share the spread of their differences."""
    # From the first row, so that constant scores come out exactly constant.
    centre = logits[0] + np.average(logits - logits[0], axis=0, weights=weights)
    squares = (logits - centre) ** 2
    if is_joint:
        squares = (logits - centre).var(axis=1, keepdims=True)
    return centre, np.sqrt(np.average(squares, axis=0, weights=weights))
