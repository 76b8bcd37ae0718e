"""Holding what was guessed from a header against the labels."""

import math
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.tables.refusals import InputError, listing, quote
from calib_bnn._inputs.tables.table import Table


def separation(scores: Floats, codes: Ints) -> float:
    """How far the area under the ROC curve is above 1/2, in standard errors of chance."""
    n_first, n_second = np.bincount(codes, minlength=2).astype(float)
    excess = rankdata(scores)[codes == 1].sum() - n_second * (len(codes) + 1) / 2
    return float(excess / math.sqrt(max(1, n_first * n_second * (len(codes) + 1) / 12)))


def check_one_model(table: Table, columns: list[int], logits: Floats, codes: Ints) -> None:
    """Refuse columns that were taken for logits only because there is one for each class."""
    doubt = f"{table.name}: {table.quote(columns)} do not look like one model's scores"
    if len(columns) == 2:
        # Two logits of one model tell the classes apart by their difference; two others do not.
        alone = [abs(separation(column, codes)) for column in logits.T]
        if max(alone) - abs(separation(logits[:, 1] - logits[:, 0], codes)) > 3:
            raise InputError(
                f"{doubt} of two classes: {table.quote([columns[np.argmax(alone)]])} alone fits "
                "the labels far better. Name one column, or both, with --scores."
            )
    elif (spreads := logits.std(axis=0)).max() > 100 * np.sort(spreads)[-2] > 0:
        raise InputError(
            f"{doubt}: {table.quote([columns[spreads.argmax()]])} varies over 100 times as much as "
            "the rest. Name the score columns with --scores."
        )


def check_order(
    table: Table, columns: list[int], classes: list[Any], scores: Floats, codes: Ints
) -> None:
    """Refuse an assumed order of the classes when the labels plainly follow another."""
    n_classes = len(classes)
    if scores.shape[1] == 1:
        predicted = (scores[:, 0] > np.median(scores)).astype(int)
    else:
        predicted = scores.argmax(axis=1)
    pairs = np.bincount(codes * n_classes + predicted, minlength=n_classes**2)
    counts = np.bincount(codes, minlength=n_classes).clip(min=1)[:, None]
    recalls = pairs.reshape(n_classes, -1) / counts
    labels, places = linear_sum_assignment(recalls + 1e-9 * np.eye(n_classes), maximize=True)
    moved = labels[labels != places]
    best, assumed = recalls[moved, places[moved]], recalls[moved, moved]
    # The best of all K! orders gains something by chance; this is far beyond that.
    chance = 3 + math.sqrt(2 * math.lgamma(n_classes + 1))
    if (best - assumed).sum() > chance * math.sqrt(((best + assumed) / counts[moved, 0]).sum()):
        better = ",".join(str(classes[label]) for label in np.argsort(places))
        raise InputError(
            f"{table.name}: the header does not name the classes, and the labels contradict the "
            f"order {listing(map(quote, classes))} for {table.quote(columns)}. They "
            f"fit --classes={better!r} far better. Pass that, or the order that you know is right."
        )
