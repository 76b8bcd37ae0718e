"""The expected calibration error and its binned relatives."""

import operator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._evaluation.curves import bin_totals, event_edges
from calib_bnn._evaluation.predictions import (
    KINDS,
    Predictions,
    read_observations,
    read_predictions,
)
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import (
    BIN_STRATEGIES,
)
from calib_bnn._inputs.params import check_choice, check_count, check_flag
from calib_bnn._inputs.weights import WEIGHT_TYPES
from calib_bnn.metrics._chunks import ChunkedPredictions, needs_chunks, streamed_equal_mass_edges
from calib_bnn.metrics._multilabel import by_label


@by_label
def expected_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    n_bins: int = 15,
    strategy: str = "uniform",
    kind: str = "top_label",
    norm: str = "l1",
    debias: bool = False,
    average: str | None = "auto",
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
) -> float:
    """The gap between predicted probability and observed frequency, averaged over bins (ECE).

    Even a perfect model shows some error on finite data: see :func:`noise_floor`. Dask arrays
    and memory maps are read a block at a time, in bounded memory.

    Parameters
    ----------
    y_true : array-like of shape (n,), or (n, L) for L yes-or-no labels
        The true labels, of any type. A matrix holds 0, 1, and NaN for a label that is not known.
    y_proba : array-like of shape (n, K), (n,) for two classes, or (n, L)
        Probabilities. A single column is the probability of the second class.
    n_bins : int, default=15
        The number of bins. Each is closed on the right, and the first also holds 0.
    strategy : {"uniform", "quantile"}, default="uniform"
        Bins of equal width or of equal mass. Tied probabilities share a bin.
    kind : {"top_label", "classwise", "positive"}, default="top_label"
        Judge the probability of the predicted class, of each class in turn (averaged), or of
        the second of two classes. With a label matrix, each label's own probability is judged.
    norm : {"l1", "l2", "max"}, default="l1"
        The mean gap, the root mean square gap, or the largest gap (MCE).
    debias : bool, default=False
        Subtract the sampling variance from each squared gap (Kumar et al. 2019). It needs
        ``norm="l2"``.
    average : {"auto", "macro", None}, default="auto"
        For a label matrix: "macro" gives the mean over the labels, and None a figure for each.
        "auto" is "macro", but refuses what could as well be one-hot classes.
    labels : array-like of shape (K,), optional
        The class of each column. By default the sorted labels of ``y_true``; if some are absent,
        integers within 0..K-1 mean the column index.
    sample_weight : array-like of shape (n,), optional
        2 repeats a row and 0 removes it.
    weight_type : {"auto", "counts", "sampling"}, default="auto"
        See :doc:`/weights`. Here only ``debias`` depends on it. In Dask arrays and memory maps,
        ``"auto"`` looks for no copies.

    Returns
    -------
    float, or array of shape (L,) with ``average=None``
        The error, between 0 and 1. Lower is better.

    Examples
    --------
    >>> from calib_bnn.metrics import expected_calibration_error
    >>> round(expected_calibration_error([1, 1, 1, 0], [0.9, 0.9, 0.9, 0.9]), 3)
    0.15
    """
    n_bins = check_count("n_bins", n_bins)
    check_choice("strategy", strategy, BIN_STRATEGIES)
    check_choice("kind", kind, KINDS)
    check_choice("norm", norm, ("l1", "l2", "max"))
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    if check_flag("debias", debias) and norm != "l2":
        raise ValueError(f"debias=True corrects squared gaps, but norm={norm!r}. Set norm='l2'.")

    if needs_chunks(y_proba):
        chunks = ChunkedPredictions(y_true, y_proba, labels, sample_weight)
        edges = streamed_equal_mass_edges(chunks, kind, n_bins) if strategy == "quantile" else None
        totals = chunks.summarise(
            partial(_problem_totals, kind, n_bins, strategy, debias, edges), operator.add
        )
    else:
        read = partial(read_observations, weight_type=weight_type) if debias else read_predictions
        predictions = read(y_true, y_proba, labels, sample_weight)
        totals = _problem_totals(kind, n_bins, strategy, debias, None, predictions)

    # Every problem has the same total weight, so a mean over all bins is a mean over problems.
    masses, forecasts, outcomes, *spread = totals.compress(totals[0] > 0, axis=1)
    gaps = np.abs(outcomes - forecasts) / masses
    if norm == "max":
        return float(gaps.max())
    if norm == "l1":
        return float((gaps * masses).sum() / masses.sum())
    squares = gaps**2
    if debias:
        # Weights that are no counts of observations give an effective number.
        squared_weights, fractions = spread
        is_sampled = (weight_type == "sampling" and needs_chunks(y_proba)) or fractions.any()
        counts = masses**2 / squared_weights if is_sampled else masses
        squares = _debiased_squares(gaps, outcomes / masses, counts)
    return float(np.sqrt(max(np.average(squares, weights=masses), 0.0)))


def _problem_totals(
    kind: str,
    n_bins: int,
    strategy: str,
    debias: bool,
    fixed_edges: list[Floats] | None,
    predictions: Predictions,
) -> Floats:
    """The totals of the bins of all problems, side by side."""
    extra = (predictions.weights, predictions.weights % 1) if debias else ()
    totals = []
    for index, events in enumerate(predictions.events(kind)):
        edges = fixed_edges[index] if fixed_edges else event_edges(events, n_bins, strategy)
        totals.append(bin_totals(events, edges, *extra))
    return np.concatenate(totals, axis=1)


def _debiased_squares(gaps: Floats, frequencies: Floats, counts: Floats) -> Floats:
    spare = np.where(counts > 1 + 1e-9, counts - 1, np.nan)
    return np.nan_to_num(gaps**2 - frequencies * (1 - frequencies) / spare)
