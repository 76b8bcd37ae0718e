"""One batch of labelled rows, read as a fitted calibrator reads scores."""

from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core.fitted import Fitted
from calib_bnn._core.reading import with_mask_rule
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.labels import encode_labels, read_labels
from calib_bnn._inputs.observations import Observations, Rows, find_observations
from calib_bnn._inputs.runs import come_in_runs
from calib_bnn._inputs.times import Times
from calib_bnn._inputs.weights import read_weights


class Batch(NamedTuple):
    """Its arrays have an entry for each of the rows that are ``seen``, in the given order."""

    inputs: Floats  # [logits, covariates]
    labels: Ints
    seen: Observations
    n_given: int
    total_weight: float  # as the weights were given
    in_order: bool  # whether, without times, the later rows are the newer
    masks_hold: bool  # whether no label lies under a mask
    times: Times | None = None
    is_in_sample: bool = False  # whether the calibrator was fitted to these rows


def read_batch(
    fitted: Fitted,
    X: Any,
    y: Any,
    sample_weight: Any,
    weight_type: str,
    groups: Any,
    *,
    in_order: bool,
) -> Batch:
    table, columns, classes = fitted.read(X), fitted.columns, fitted.calibrator.classes_
    labels = encode_labels(read_labels(y, len(table)), classes)
    inputs = np.vstack([block for _, block in columns.blocks(table, len(classes))])
    weights = read_weights(sample_weight, len(table))

    logits, covariates = np.hsplit(inputs, [len(classes)])
    rows = Rows(logits, labels, [covariates] if covariates.size else [])
    seen = _in_given_order(find_observations(rows, weights, weight_type, groups))
    # Counts have no order, and neither have rows that may have been sorted by their outcomes.
    are_single = seen.is_sampled or seen.weights.max() <= 1
    if in_order := bool(in_order and are_single):
        outcomes = labels, labels == logits.argmax(axis=1)
        in_order = not any(come_in_runs(each[seen.rows]) for each in outcomes)
    unmasked = fitted.reader.replace(rules_out=False)
    return Batch(
        inputs[seen.rows],
        labels[seen.rows],
        seen,
        len(table),
        float(weights.sum()),
        in_order=in_order,
        masks_hold=with_mask_rule(unmasked, columns.scores_in(table), labels).rules_out,
    )


def _in_given_order(seen: Observations) -> Observations:
    if isinstance(seen.rows, slice):
        return seen
    order = np.argsort(seen.rows, kind="stable")
    groups = None if seen.groups is None else seen.groups[order]
    return seen._replace(rows=seen.rows[order], weights=seen.weights[order], groups=groups)
