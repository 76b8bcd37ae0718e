"""A small digest of the rows of a fit, by which they are known again. It holds none of them.

A row is reduced to its top score and whether that came true. The order of the rows does not matter.
"""

import hashlib
import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, xlogy

from calib_bnn._inputs.advice import is_wanted
from calib_bnn._inputs.arrays import Flags, Floats, row_blocks
from calib_bnn._records.record import Record

# A file that was saved again may have been rounded, so there is a digest for each of these.
_DECIMALS = (3, 4, 6)
_MOST_SCORES, _MOST_BITS, _NEIGHBOURS = 8192, 1024, 4
# The chance, at worst, of taking new rows for the old.
_FALSE_ALARM, _FALSE_ALARM_Z = 1e-6, 5.0


class Outcomes(NamedTuple):
    """Of the rows that have weight."""

    scores: NDArray[np.float32]
    came_true: Flags
    weights: Floats

    @classmethod
    def of(cls, scores: NDArray[Any], labels: NDArray[Any], weights: Floats) -> Self:
        """``labels`` is a label matrix, or each row's column; for a lone score, 1 for its class."""
        tops, came_true = np.empty(len(scores), np.float32), np.empty(len(scores), bool)
        for rows in row_blocks(*scores.shape):
            block, truth = scores[rows], labels[rows]
            top = np.arange(len(block)), block.argmax(axis=1)
            tops[rows] = block[top].astype(np.float64).clip(-1e30, 1e30)
            if truth.ndim == 2:
                came_true[rows] = truth[top] == 1
            else:
                came_true[rows] = truth == (top[1] if block.shape[1] > 1 else 1)
        kept = slice(None) if weights.all() else weights > 0
        return cls(tops[kept], came_true[kept], weights[kept])


class _Tally(NamedTuple):
    """The totals at each distinct score, in ascending order."""

    scores: Floats
    n_rows: Floats
    hits: Floats
    misses: Floats


class RowDigest(Record, name="row_digest", version=1):
    """Of the scores as rounded to ``decimals``."""

    decimals: int
    halvings: int  # of many distinct scores, one in 2 ** halvings is looked at
    whole: str  # a hash of the whole tally
    sketch: str  # a SimHash (Charikar 2002) of the surprises, with a bit for each at most

    def is_of(self, rows: Outcomes) -> bool:
        """Whether these are the digested rows, or have most of their rows in common with them."""
        tally, _ = _tally(rows, self.decimals, self.halvings, math.inf)
        if _hash(tally) == self.whole:
            return _log_chance_of_recurring(tally) < math.log(_FALSE_ALARM)
        stored = np.unpackbits(np.frombuffer(bytes.fromhex(self.sketch), np.uint8))
        if not stored.size:
            return False
        agreement = np.mean(stored == _sketch(_surprises(tally), len(stored)))
        # However few values the scores take, one turns up exactly once in independent rows with
        # a chance of 1/e at most. That bounds the cosine of the two sets of surprises.
        chance = 1 - math.acos(1 / math.e) / math.pi
        error = math.sqrt(chance * (1 - chance) / len(stored))
        return bool(agreement > chance + _FALSE_ALARM_Z * error)


def digest_rows(scores: NDArray[Any], labels: Any, weights: Floats) -> tuple[RowDigest, ...]:
    """The arguments are those of ``Outcomes.of``. An inner fit leaves it to the outer one."""
    if not is_wanted("digest"):
        return ()
    rows, digests = Outcomes.of(scores, labels, weights), []
    for decimals in _DECIMALS:
        tally, halvings = _tally(rows, decimals, 0, _MOST_SCORES)
        surprises = _surprises(tally)
        bits = _sketch(surprises, min(len(surprises) // 8 * 8, _MOST_BITS))
        digests.append(
            RowDigest(decimals, halvings, _hash(tally), np.packbits(bits).tobytes().hex())
        )
    return tuple(digests)


def _tally(rows: Outcomes, decimals: int, halvings: int, most: float) -> tuple[_Tally, int]:
    """With as many further halvings as keep it to ``most`` scores."""

    def is_seen(scores: Floats) -> Flags:
        return _mix(scores.view(np.uint64)) <= np.uint64((2**64 - 1) >> halvings)

    table = np.zeros((4, 0))
    for block in row_blocks(len(rows.scores), 4):
        # Adding 0 turns -0 into 0.
        scores = np.rint(rows.scores[block].astype(np.float64) * 10**decimals) + 0.0
        seen = is_seen(scores)
        weights, came_true = rows.weights[block][seen], rows.came_true[block][seen]
        new = scores[seen], np.ones(len(weights)), weights * came_true, weights * ~came_true
        table = np.hstack([table, new])
        distinct, places = np.unique(table[0], return_inverse=True)
        table = np.array([distinct, *(np.bincount(places, each) for each in table[1:])])
        while table.shape[1] > most:
            halvings += 1
            table = table[:, is_seen(table[0])]
    return _Tally(*table), halvings


def _hash(tally: _Tally) -> str:
    # A sum of weights depends on their order in its last digits.
    totals = np.array([tally.hits, tally.misses]).clip(max=1e30).astype("<f4")
    return hashlib.sha256(tally.scores.astype("<f8").tobytes() + totals.tobytes()).hexdigest()[:16]


def _log_chance_of_recurring(tally: _Tally) -> float:
    """That as many new rows have the very same totals, as a few rows of a few grades may."""
    totals = np.concatenate([tally.hits, tally.misses])
    if not totals.any():
        return 0.0
    counts = np.ones(np.count_nonzero(totals))
    if totals.max() < 2**53 and not np.any(totals % 1):
        counts = totals / np.gcd.reduce(totals.astype(np.int64))
    ways = gammaln(counts.sum() + 1) - gammaln(counts + 1).sum()
    return float(ways + xlogy(counts, counts / counts.sum()).sum())


def _surprises(tally: _Tally) -> NDArray[np.uint64]:
    """A key for each score that one row has, if its outcome is not that of most of its neighbours.

    The same scores with new outcomes, as of one portfolio a month later, have other surprises.
    """
    is_lone = tally.n_rows == 1
    scores, came_true = tally.scores[is_lone], tally.hits[is_lone] > 0
    places, before = np.arange(len(scores)), np.append(0, came_true.cumsum())
    low, high = (places - _NEIGHBOURS).clip(min=0), (places + _NEIGHBOURS + 1).clip(max=len(scores))
    is_surprise = came_true != (2 * (before[high] - before[low]) > high - low)
    return _mix(_mix(scores.view(np.uint64)) + came_true.astype(np.uint64))[is_surprise]


def _sketch(keys: NDArray[np.uint64], n_bits: int) -> Flags:
    """Each key votes on every bit."""
    offsets, votes = np.arange(math.ceil(n_bits / 64), dtype=np.uint64), np.zeros(n_bits, np.int32)
    for rows in row_blocks(len(keys), n_bits):
        words = _mix(keys[rows, None] + offsets).astype("<u8")
        votes += np.unpackbits(words.view(np.uint8), axis=1)[:, :n_bits].sum(axis=0, dtype=np.int32)
    return votes > len(keys) // 2


def _mix(keys: NDArray[Any]) -> NDArray[np.uint64]:
    """SplitMix64 (Steele et al. 2014). Saved digests depend on it."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
