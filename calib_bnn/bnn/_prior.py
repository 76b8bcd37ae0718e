"""The learned prior: a small network, meta-learned on other classifiers' scores.

Its hidden layers are fixed, and read a row beside a summary of the whole calibration set. Its
output layer has a Gaussian prior of low rank, which a fit conditions on the user's rows.

``benchmarks/prior`` trains it. The numbers in the summaries only bring each input to a size near 1,
but the shipped weights depend on them: change one, and the prior must be trained again.
"""

import math
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from calib_bnn._core import CalibrationSet
from calib_bnn._core.curves import Lines, quantile_warp
from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import is_top
from calib_bnn._inputs.arrays import Array, Floats, Namespace, row_keys
from calib_bnn.bnn._features import counted, counts_of, row_means

# The prior was trained on no larger set, and reads a larger one as this size.
MOST_ROWS = 400
NAMES = ("curve", "slopes")
_SUMMARY_SCORES = 1 << 15
_WORST_LOSS = 20.0
GREATEST_LOG_SLOPE = 5.0


class PriorWeights(NamedTuple):
    from_row: Floats  # the first layer's weights on a row's summary
    from_set: Floats  # and those on the set's summary. Their last row is the bias.
    second: Floats  # the second layer's, with the bias likewise
    last: Floats  # (1 + rank, units, outputs): the mean, then the directions of N(0, 1) weights


@cache
def shipped_prior(name: str) -> PriorWeights:
    """``"curve"`` corrects the log-odds of two classes, and ``"slopes"`` a row's log slopes."""
    with files("calib_bnn.bnn").joinpath("prior.npz").open("rb") as file, np.load(file) as arrays:
        return PriorWeights(*(arrays[f"{name}_{part}"] for part in PriorWeights._fields))


def _squash(xp: Namespace, x: Array) -> Array:
    return xp.asinh(x / 4)


class GapSummary(Map, name="gap_summary", version=1):
    """From the network's inputs to what the ``"slopes"`` prior reads of a row."""

    n_classes: int
    has_counts: bool = False

    def apply(self, xp: Namespace, table: Array) -> Array:
        k = self.n_classes
        gaps, standard = table[:, :k], table[:, 2 * k :]
        counts = xp.exp(table[:, k : 2 * k]) if self.has_counts else None
        rivals = xp.where(is_top(xp, -gaps), math.inf, gaps)
        second = xp.min(rivals, axis=1)
        rest = xp.maximum(xp.sum(counted(xp.exp(second[:, None] - rivals), counts), axis=1), 1.0)
        widest = xp.max(gaps, axis=1)
        columns = [
            second / 4 - 1,
            xp.exp(-second / 2),
            xp.log(rest),  # the effective number of runners-up
            row_means(xp, gaps, counts) / 4 - 1,
            widest / 6 - 1,
            xp.exp(second - widest),
        ]
        return xp.concat([xp.stack(columns, axis=1), standard / 2], axis=1)

    def top_log_odds(self, rows: Array) -> Array:
        """Of the top class against the rest, from the result of ``apply``."""
        return 4 * (rows[:, 0] + 1) - rows[:, 2]


class MarginSummary(Map, name="margin_summary", version=1):
    """From two logits to what the ``"curve"`` prior reads of a row."""

    sign: float  # makes the rarer class the positive one, so that their order does not matter
    scale: float  # and the bias: the base map
    bias: float
    centre: float  # and the spread: of the margins
    spread: float
    ranks: Lines  # from a margin to its quantile

    def apply(self, xp: Namespace, logits: Array) -> Array:
        margins = self.sign * (logits[:, 1] - logits[:, 0])
        base, rank = self.scale * margins + self.bias, self.ranks.apply(xp, margins)
        columns = [
            xp.clip(_squash(xp, base), -2.0, 2.0),
            xp.tanh(base / 2),
            xp.tanh(_squash(xp, margins) / 2) * 2,
            xp.tanh(margins / 2),
            xp.tanh((margins - self.centre) / (3 * self.spread)) * 2,
            3 * rank - 1.5,
            xp.log((rank + 0.02) / (1.02 - rank)) / 2,
        ]
        return xp.stack(columns, axis=1)


class HiddenLayers(Map, name="hidden_layers", version=1):
    """A fit's own copy of the prior's hidden layers, with the set's summary folded into a bias."""

    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats

    def apply(self, xp: Namespace, rows: Array) -> Array:
        hidden = xp.tanh(xp.matmul(rows, self.first) + self.first_bias)
        hidden = xp.tanh(xp.matmul(hidden, self.second) + self.second_bias)
        return xp.concat([hidden, rows[:, :1], xp.ones_like(rows[:, :1])], axis=1)


def hidden_layers(prior: PriorWeights, summary: Floats) -> HiddenLayers:
    bias = summary @ prior.from_set[:-1] + prior.from_set[-1]
    parts = prior.from_row, bias, prior.second[:-1], prior.second[-1]
    return HiddenLayers(*(part.astype(np.float64) for part in parts))


def summarise_margins(data: CalibrationSet, scale: float, bias: Floats) -> MarginSummary:
    margins = data.logits[:, 1].astype(np.float64) - data.logits[:, 0]
    sign = -1.0 if data.weights @ np.tanh(scale * margins + bias[1] - bias[0]) > 0 else 1.0
    ranks = quantile_warp(sign * margins, data.weights)
    low, centre, high = np.interp([0.125, 0.5, 0.875], ranks.heights, ranks.knots)
    spread = float((high - low) / 2 or np.ptp(ranks.knots) or 1.0)
    return MarginSummary(sign, scale, sign * (bias[1] - bias[0]), centre, spread, ranks)


def summarise_set(
    data: CalibrationSet, gaps: Floats, scale: float, bias: Floats, counts: Floats | None = None
) -> Floats:
    """What kind of classifier this is, and how much its rows can tell."""
    size = min(data.total_weight, MOST_ROWS)
    rows = data.sample_rows(max(MOST_ROWS, _SUMMARY_SCORES // data.n_classes))
    logits, labels, weights, *_ = data.take(rows)
    logits, gaps, shares = logits.astype(np.float64), gaps[rows], weights / weights.sum()
    at_label, counts = (np.arange(len(labels)), labels), counts_of(counts, rows)
    log_sums = logsumexp(logits, axis=1, b=counts)
    totals = counted(np.exp(-gaps), counts).sum(axis=1)
    raw_loss = shares @ np.minimum(log_sums - logits[at_label], _WORST_LOSS)
    loss = shares @ np.minimum(gaps[at_label] + np.log(totals), _WORST_LOSS)
    error_rate = shares @ (gaps[at_label] > 0)
    raw_complement = shares @ -np.expm1(logits.max(axis=1) - log_sums)
    lowest = logits.min(axis=1)
    n_classes, top_rate = data.n_classes, np.bincount(labels, shares).max()
    if counts is not None:  # The labels are then ranks, and the classes are alike.
        n_classes = shares @ counts.sum(axis=1)
        top_rate = 1 / min(n_classes, 100) + 1 / np.sqrt(size * min(n_classes, 100))
    ties = np.bincount(np.unique(row_keys(logits), return_inverse=True)[1], shares)
    summary = [
        np.log(max(size, 10) / 100),
        np.log(min(n_classes, 100) / 6),
        np.log1p(size * error_rate) - 2,
        np.log(loss + 0.02) + 1,
        np.log(shares @ (1 - 1 / totals) + 0.01) + 2,  # the error rate that the base map expects
        np.log(raw_complement + 0.01) + 2,  # and the one that the raw scores expect
        np.tanh(np.log(scale) / 2) * 2,
        np.tanh(np.log((raw_loss + 0.02) / (loss + 0.02))),
        np.tanh(np.log(shares @ row_means(np, gaps, counts) + 1e-3) / 2) * 2 - 1,
        np.tanh(2 * bias.std()),
        np.log(top_rate) + np.log(2),
        np.tanh(4 * shares @ np.abs(log_sums)),  # 0 for probabilities
        shares @ (lowest < lowest.min() + 0.05),  # as where many probabilities are 0
        np.sqrt(max(ties @ ties - 1 / weights.sum(), 0)),  # how often two rows tie
        float(not bias.any()),
    ]
    return np.clip(summary, -3, 3)
