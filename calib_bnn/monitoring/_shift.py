"""A check for drift that needs no labels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._evaluation.predictions import Probabilities, read_probabilities
from calib_bnn._inputs.arrays import Floats, Ints, row_keys
from calib_bnn._inputs.copies import are_outliers, common_factors
from calib_bnn._inputs.labels import read_groups
from calib_bnn._inputs.params import check_number
from calib_bnn._inputs.sampling import without_replacement
from calib_bnn.decisions import estimate_priors
from calib_bnn.monitoring._batch import read_headers
from calib_bnn.monitoring._origin import Pool, label_shift_pvalue, no_shift_pvalue

# Of each sample. Beyond this a test would only find shifts that are too small to matter.
_MOST_SCORES, _MOST_ROWS, _LEAST_ROWS = 2_000_000, 100_000, 5000
# Fewer distinct scores than this could be a forest's vote shares, which have all moved.
_MANY_TIES = 150
_MOST_ACCURACY_ERROR = 0.05


class Shift(NamedTuple):
    """The result of :func:`check_shift`."""

    pvalue: float  #: For "the probabilities have not moved".
    priors: Floats  #: The new class rates in column order, if nothing else has changed.
    label_shift_pvalue: float  #: For "new class rates alone explain the move".
    #: Of each new row's likeliest class, as given. None unless new rates explain the move.
    expected_accuracy: float | None
    reference_priors: Floats  #: The old class rates: the reference's mean probabilities.
    reference_accuracy: float  #: The reference's mean top probability.


def check_shift(
    reference_proba: ArrayLike,
    new_proba: ArrayLike,
    *,
    level: float = 0.05,
    reference_groups: ArrayLike | None = None,
    new_groups: ArrayLike | None = None,
) -> Shift:
    """Before labels arrive: have the probabilities moved, and do new class rates explain it?

    If they do, :func:`~calib_bnn.decisions.adjust_priors` mends the probabilities, and the accuracy
    can be foretold. If the inputs themselves have changed, only labels can tell what it costs.

    Parameters
    ----------
    reference_proba : array-like of shape (m, K), or (m,) for two classes
        Calibrated probabilities, from a time when all was well.
    new_proba : array-like of shape (n, K), or (n,) for two classes
        The same model's probabilities for other rows.
    level : float, default=0.05
        The accuracy is withheld if ``label_shift_pvalue`` is below this.
    reference_groups, new_groups : array-like of shape (m,) and (n,), optional
        Identifiers of related rows. The tests take one row from each group. Plain copies of
        continuous scores are found without them.

    Returns
    -------
    Shift
        With ``pvalue``, ``priors``, ``label_shift_pvalue`` and ``expected_accuracy``. Where
        :func:`~calib_bnn.decisions.estimate_priors` finds no rates that fit, ``priors`` are the
        mean probabilities, and the accuracy is withheld.

    See Also
    --------
    ShiftDisplay : The two samples side by side.
    CalibrationMonitor : An alarm from labels, which may be consulted daily.

    Notes
    -----
    The p-values hold for one look: a daily check at 0.05 fails about 18 times a year. A change in
    the labels that leaves the probabilities as they were cannot be seen, and a small sample rules
    little out. Scores that say little about the class leave ``priors`` vague, which draws a
    ``WeakEvidenceWarning``. The accuracy is withheld if its standard error is over 5 points.

    Both are score tests in a regression of each row's sample on its probabilities, so they allow
    for the noise of both samples. The second also allows for the estimated rates, and for errors of
    about 0.1 in the reference's log-odds and slope. A large sample is represented by a fixed random
    100,000 of its rows, or fewer beyond 20 classes.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.special import expit
    >>> from calib_bnn.monitoring import check_shift
    >>> rng = np.random.RandomState(0)
    >>> def proba(rate, noise=1.0):
    ...     return expit(2 * rng.normal(np.where(rng.random(2000) < rate, 1, -1), noise))
    >>> shift = check_shift(proba(0.5), proba(0.2))
    >>> shift.pvalue < 0.001, shift.priors.round(1), round(shift.expected_accuracy, 2)
    (True, array([0.8, 0.2]), 0.85)
    >>> shift = check_shift(proba(0.5), proba(0.5, noise=1.5))
    >>> shift.label_shift_pvalue < 0.001, shift.expected_accuracy
    (True, None)
    """
    level = check_number("level", level, 0, 1, strict=True)
    reference, new = read_samples(reference_proba, new_proba)
    old_rows, new_rows = thin(reference), thin(new)
    old_priors = old_rows.mean(axis=0)
    independent = (
        _independent_rows(reference, new, reference_groups),
        _independent_rows(new, reference, new_groups),
    )
    pool = Pool.of(*independent)
    pvalue, explained, accuracy = no_shift_pvalue(pool), label_shift_pvalue(pool), None
    try:
        priors = estimate_priors(new_rows, floored := old_priors.clip(min=1e-12), tol=1e-4)
    except ValueError:  # The input has been checked, so no rates fit it.
        priors = new_rows.mean(axis=0)
    else:
        if explained >= level:
            accuracy = _foretell_accuracy(new_rows, floored, priors, *map(len, independent))
    return Shift(
        pvalue, priors, explained, accuracy, old_priors, float(old_rows.max(axis=1).mean())
    )


def _foretell_accuracy(
    proba: Floats, old_priors: Floats, priors: Floats, n_reference: int, n_new: int
) -> float | None:
    """None where the doubt about the rates leaves it too vague, by the delta method."""
    ratios = proba / old_priors
    ratios /= (ratios @ priors)[:, None]
    is_top = proba.argmax(axis=1)[:, None] == np.arange(len(priors))
    of_top = (ratios * priors)[is_top]
    slopes = np.mean(ratios * (is_top - of_top[:, None]), axis=0)
    information = (ratios - 1).T @ (ratios - 1) / len(proba)
    # No rate can be off by more than about a half, whatever the rows say.
    precision = information / (1 / n_reference + 1 / n_new) + 4 * np.eye(len(priors))
    variance = slopes @ np.linalg.solve(precision, slopes)
    return float(of_top.mean()) if variance <= _MOST_ACCURACY_ERROR**2 else None


def read_samples(reference: ArrayLike, new: ArrayLike) -> tuple[Probabilities, Probabilities]:
    samples = read_probabilities(reference, "reference_proba"), read_probabilities(new, "new_proba")
    if samples[0].n_classes != samples[1].n_classes:
        raise ValueError(
            f"reference_proba is for {samples[0].n_classes} classes, but new_proba is for "
            f"{samples[1].n_classes}. Pass the same model's probabilities for both."
        )
    read_headers(new, read_headers(reference, (), "reference_proba"), "new_proba")
    return samples


def thin(proba: Probabilities, rows: Ints | None = None) -> Floats:
    rows = np.arange(len(proba)) if rows is None else rows
    most = min(max(_MOST_SCORES // proba.n_classes, _LEAST_ROWS), _MOST_ROWS)
    return proba.rows(rows if len(rows) <= most else rows[without_replacement(len(rows), most)])


def _independent_rows(
    proba: Probabilities, other: Probabilities, groups: ArrayLike | None
) -> Floats:
    if groups is not None:
        order = np.random.RandomState(0).permutation(len(proba))
        firsts = np.unique(read_groups(groups, len(proba))[order], return_index=True)[1]
        return thin(proba, order[firsts])
    keys = _keys(proba)
    distinct, sizes = np.unique(keys, return_counts=True)
    ties = distinct[sizes > 1]
    are_even = common_factors(1.0 * sizes, np.zeros(len(sizes), np.intp))[0] > 1
    # Natural ties, such as grades, recur in the other sample. Copies do not.
    if not (are_even or len(ties) >= _MANY_TIES) or np.isin(ties, _keys(other)).mean() > 0.25:
        return thin(proba)
    sizes = sizes[~are_outliers(1.0 * sizes)]
    # Even steps keep the distribution as it is, and take about one row from each set of copies.
    step = sizes @ sizes / sizes.sum()
    return thin(proba, np.argsort(keys)[np.arange(step / 2, len(keys), step).astype(np.intp)])


def _keys(proba: Probabilities) -> Ints:
    values = proba.values[:, -1:] if proba.n_classes == 2 else proba.values
    return row_keys(values)
