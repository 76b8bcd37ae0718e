"""Holding what was guessed from a header against the values and the labels."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from calib_bnn._inputs.scores import sum_tolerance
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn.cli._columns import Choice
from calib_bnn.cli._console import Console, InputError, listing, quote
from calib_bnn.cli._tables._table import Table


def check_stray_cell(table: Table, columns: list[int], scores: Floats, rows: Ints) -> None:
    """One mistyped probability must not turn all the others into logits."""
    is_lone = len(columns) == 1
    for total in (1,) if is_lone else (1, 100):
        is_stray = (scores < 0) | (scores > total)
        fits = ~is_stray.any(axis=1)
        if not is_lone:
            sums = scores.clip(0, total).sum(axis=1)
            fits &= np.abs(sums / total - 1) <= sum_tolerance(len(columns))
        # Without a sum to go by, it takes more to tell probabilities from margins.
        if is_stray.any() and fits.mean() >= (0.95 if is_lone else 0.8):
            row, place = np.argwhere(is_stray)[0]
            cause = (
                f"{scores[row, place]:g} is not from 0 to {total}, but {fits.sum():,} of "
                f"{len(rows):,} rows look like probabilities. Correct it, or pass --input-type "
                "logits if they are logits."
            )
            raise table.cell_error(rows[row], columns[place], cause)


def warn_if_no_margin(scores: Floats, console: Console) -> None:
    """For a lone column that is read as logits only because it holds no probabilities."""
    if 0 <= scores.min() <= scores.max() <= 100:
        console.warn(
            "The scores run from 0 to 100 and are read as logits. If they are percentages, write "
            "each with a % sign; if not, --input-type logits says so."
        )
    elif scores.max() <= 0:
        console.warn(
            "No score is above 0, and they are read as logits. If they are log-probabilities, give "
            "the probabilities or a column for each class; if not, --input-type logits says so."
        )


def separation(scores: Floats, codes: Ints) -> float:
    """How far the area under the ROC curve is above 1/2, in standard errors of chance."""
    n_first, n_second = np.bincount(codes, minlength=2).astype(float)
    excess = rankdata(scores)[codes == 1].sum() - n_second * (len(codes) + 1) / 2
    return float(excess / math.sqrt(max(1, n_first * n_second * (len(codes) + 1) / 12)))


def check_one_model(table: Table, choice: Choice, logits: Floats, codes: Ints) -> None:
    """Refuse columns that were taken for logits only because there is one for each class."""
    if len(choice.columns) == 2:
        _check_pair(table, choice, logits, codes)
    elif len(choice.columns) > 2:
        _check_scales(table, choice, logits)


def _check_scales(table: Table, choice: Choice, logits: Floats) -> None:
    spreads = logits.std(axis=0)
    if spreads.max() > 100 * np.sort(spreads)[-2] > 0:
        widest = table.names[choice.columns[int(spreads.argmax())]]
        raise InputError(
            f"{table.name}: {table.quote(choice.columns)} do not look like one model's scores: "
            f"{quote(widest)} varies over 100 times as much as the rest. Name the score columns "
            "with --scores."
        )


def _check_pair(table: Table, choice: Choice, logits: Floats, codes: Ints) -> None:
    """Two logits of one model tell the classes apart by their difference; two others do not."""
    alone = [abs(separation(column, codes)) for column in logits.T]
    if max(alone) - abs(separation(logits[:, 1] - logits[:, 0], codes)) > 3:
        best = table.names[choice.columns[int(np.argmax(alone))]]
        raise InputError(
            f"{table.name}: {table.quote(choice.columns)} do not look like one model's scores of "
            f"two classes: {quote(best)} alone fits the labels far better. Name one column, or "
            "both, with --scores."
        )


def check_order(table: Table, choice: Choice, scores: Floats, codes: Ints) -> None:
    """Refuse an assumed order of the classes when the labels plainly follow another."""
    n_classes = len(choice.classes)
    if scores.shape[1] == 1:
        predicted = (scores[:, 0] > np.median(scores)).astype(int)
    else:
        predicted = scores.argmax(axis=1)
    pairs = np.bincount(codes * n_classes + predicted, minlength=n_classes**2)
    counts = np.bincount(codes, minlength=n_classes).clip(min=1)[:, None]
    recalls = pairs.reshape(n_classes, -1) / counts
    labels, columns = linear_sum_assignment(recalls + 1e-9 * np.eye(n_classes), maximize=True)
    moved = labels[labels != columns]
    best, assumed = recalls[moved, columns[moved]], recalls[moved, moved]
    # The best of all K! orders gains something by chance; this is far beyond that.
    chance = 3 + math.sqrt(2 * math.lgamma(n_classes + 1))
    if (best - assumed).sum() > chance * math.sqrt(((best + assumed) / counts[moved, 0]).sum()):
        better = ",".join(str(choice.classes[label]) for label in np.argsort(columns))
        raise InputError(
            f"{table.name}: the header does not name the classes, and the labels contradict the "
            f"order {listing(map(quote, choice.classes))} for {table.quote(choice.columns)}. They "
            f"fit --classes={better!r} far better. Pass that, or the order that you know is right."
        )
