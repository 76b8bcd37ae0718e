"""Treating all classes alike: options that are not on offer, and rows as long as a vocabulary.

Training sees a row as a short list: its top classes alone, and the rest in bins of rank. So its
cost does not grow with K. Prediction gives each class its own gap, under the slopes of that list.
"""

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Around, Map
from calib_bnn._core.numerics import softmax
from calib_bnn._core.reading import ScoreReader
from calib_bnn._inputs.arrays import Array, Ints, Namespace, first_row, row_blocks
from calib_bnn._inputs.scores import HUGE
from calib_bnn.bnn._features import RowSummary, log_counts

# Beyond this many classes, few sets have the rows to learn anything of each one.
SYMMETRIC_ABOVE = 2000
_SINGLES, _BIN_GROWTH = 24, 1.3
# A logit this far below its row's top stands for minus infinity.
NOT_OFFERED = HUGE / 4


def keeping_masks(reader: ScoreReader) -> ScoreReader:
    """A reader under which minus infinity stays far enough below a row to be told from a score."""
    return reader.replace(floor_gap=HUGE)


def is_offered(xp: Namespace, logits: Array, mask_gap: float) -> Array:
    return logits > xp.max(logits, axis=1, keepdims=True) - mask_gap


class Shortlist(Map, name="shortlist", version=1):
    """From logits to ``[values, counts]``: each bin's middle logit, and its options on offer."""

    edges: Ints  # ranks, from 0 to K
    mask_gap: float = NOT_OFFERED

    def apply(self, xp: Namespace, logits: Array) -> Array:
        offered = xp.astype(is_offered(xp, logits, self.mask_gap), xp.int64)
        n_offered = xp.sum(offered, axis=1, keepdims=True)
        starts, stops = (xp.minimum(ends, n_offered) for ends in (self.edges[:-1], self.edges[1:]))
        middles = xp.minimum((starts + stops) // 2, n_offered - 1)
        values = xp.take_along_axis(xp.sort(logits, axis=1), logits.shape[1] - 1 - middles, axis=1)
        return xp.concat([values, xp.astype(stops - starts, logits.dtype)], axis=1)


def shorten(data: CalibrationSet) -> tuple[Shortlist, CalibrationSet]:
    """The rows that have a choice as short lists, whose labels are bins."""
    n_classes = data.n_classes
    n_bins = max(int(np.ceil(np.log(n_classes / _SINGLES) / np.log(_BIN_GROWTH))), 0)
    tail = np.geomspace(min(_SINGLES, n_classes), n_classes, n_bins + 1)
    shortlist = Shortlist(np.append(np.arange(tail[0]), tail).round().astype(np.int64))
    lists, ranks = [], np.empty(len(data.labels), np.int64)
    for rows in row_blocks(*data.logits.shape):
        logits = data.logits[rows]
        lists.append(shortlist.apply(np, logits))
        own = np.take_along_axis(logits, data.labels[rows, None], 1)
        # The middle of a tie, whose first rank may lie in a bin of higher scores.
        ranks[rows] = ((logits > own).sum(axis=1) + (logits >= own).sum(axis=1) - 1) // 2
    labels = np.searchsorted(shortlist.edges, ranks, side="right") - 1
    short = data._replace(logits=np.vstack(lists), labels=labels)
    n_offered = short.logits[:, len(shortlist.edges) - 1 :].sum(axis=1)
    if (is_masked := ranks >= n_offered).any():
        raise ValueError(
            f"Minus infinity marks an option that is not on offer, but in {is_masked.sum()} rows "
            f"that option is the label, first in row {first_row(is_masked)} (rows of weight 0 are "
            "not counted). Pass the logits from before any filtering, or drop those rows."
        )
    if not (has_choice := n_offered > 1).any():
        raise ValueError(
            "No row offers its label and another option, so there is nothing to learn from. Give "
            "each option on offer a finite score."
        )
    return shortlist, short.take(has_choice)


class WholeRow(Map, name="whole_row", version=1):
    """From logits to what the network reads: all the gaps, and the features of the short list."""

    shortlist: Shortlist
    summary: RowSummary
    features: Map  # of a short list, after its gaps and counts

    def apply(self, xp: Namespace, logits: Array) -> Array:
        short = self.shortlist.apply(xp, logits)
        offered = is_offered(xp, logits, self.shortlist.mask_gap)
        columns = [
            self.summary.gaps(xp, logits * self.summary.scale),
            log_counts(xp, xp.astype(offered, logits.dtype)),
            self.features.apply(xp, short)[:, short.shape[1] :],
        ]
        return xp.concat(columns, axis=1)


class OnShortLists(Around):
    """Around a map of logits: the probability of each bin of a short list."""

    def apply(self, xp: Namespace, short: Array) -> Array:
        k = short.shape[1] // 2
        return softmax(xp, self.inner.apply(xp, short[:, :k]) + log_counts(xp, short[:, k:]))


class OnOffer(Around, name="on_offer", version=1):
    """Around a map: exactly 0 for what is not on offer, and a uniform mix over the rest."""

    uniform_share: float
    mask_gap: float = NOT_OFFERED

    def apply(self, xp: Namespace, logits: Array) -> Array:
        proba = self.inner.apply(xp, logits)
        logits = logits[:, : proba.shape[-1]]  # Covariates may follow.
        offered = xp.astype(is_offered(xp, logits, self.mask_gap), proba.dtype)
        proba = proba * offered
        kept = (1 - self.uniform_share) / xp.sum(proba, axis=-1, keepdims=True)
        uniform = self.uniform_share / xp.sum(offered, axis=1, keepdims=True)
        return proba * kept + offered * uniform
