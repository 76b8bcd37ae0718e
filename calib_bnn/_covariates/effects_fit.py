"""The posterior of the covariates' effects, given the common curve.

Each block of weights (one term's shifts, or one of its tilts) is either off, or Gaussian with an
unknown deviation. The blocks take turns: under a quadratic likelihood, each averages over those
cases exactly. How many blocks are on is learned too, so that idle columns cost next to nothing.
With ten of those, the shared Newton solver under MacKay's variances takes 3 to 6 times as long, and
its log loss is up to 2% worse. A date's blocks have the cases of ``drift`` instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.sparse import csr_array
from scipy.special import softmax

from calib_bnn._core import CalibrationSet
from calib_bnn._core.draws import draw_stream
from calib_bnn._core.maps import MeanOfDraws
from calib_bnn._covariates.daily import DatedPosterior
from calib_bnn._covariates.drift import Timeline
from calib_bnn._covariates.effects import Effects, Levels, Segmented, Smooth, Tilts, logarithm
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn._inputs.memory import check_memory

# Of an effect that is on, in log-odds. Each is as likely as the next.
_DEVIATIONS = np.geomspace(0.04, 2.5, 13)
_PIECES, _TAIL = 12, 0.005
# Up to this many distinct whole numbers may be the codes of categories.
_MOST_CODES = 64
_SWEEPS, _SETTLED, _LONGEST_STEP = 40, 0.05, 0.7
_LEAST_TILT = -0.95
# The scores' leads are compressed beyond this many of their spreads.
_REACH = 4.0


@dataclass
class _Block:
    design: Any  # (n, F), dense or sparse
    direction: Floats | None  # (K, n) for a tilt, and None for the shifts
    mean: Floats  # (F, K) or (F, 1)
    variance: Floats
    is_on: float = 0.5  # the posterior probability


@dataclass
class _DatedBlock:
    timeline: Timeline
    direction: Floats | None
    mean: Floats  # at each knot, and then each day's own
    breaks: list[int] = field(default_factory=list)  # the timeline's steps that it surely takes


def fit_segments(
    curve: MeanOfDraws,
    data: CalibrationSet,
    covariates: Floats,
    kinds: list[str],
    seed: int,
    *,
    has_bias: bool,
    rises: bool,
) -> MeanOfDraws:
    """``covariates`` belong to the rows of ``data``, on which ``curve`` was fitted."""
    n_rows, n_classes = data.logits.shape
    check_memory(
        f"A fit with covariates on {n_rows:,} rows of {n_classes:,} classes",
        64.0 * data.logits.size,
        "Fit on a random sample of the rows.",
    )
    prepared, log_proba = curve.prepared(), np.empty((n_classes, n_rows))
    for rows in row_blocks(n_rows, n_classes):
        proba = prepared.apply(np, data.logits[rows].astype(np.float64))
        log_proba[:, rows] = logarithm(np, proba).T
    state = _State(log_proba, data)
    tilts, directions = _find_tilts(state, data, has_bias, rises or not has_bias)
    # A row counts as far as its label could have been another.
    shares = data.weights * (np.sum(state.proba * (1 - state.proba), axis=0) + 1e-12)
    shares /= shares.sum()

    moves = [(None, n_classes)] * has_bias + [(direction, 1) for direction in directions]

    def blocks_of(design: Any) -> list[_Block]:
        return [_Block(design, one, *np.zeros((2, design.shape[1], size))) for one, size in moves]

    def dated_blocks_of(line: Timeline) -> list[_DatedBlock]:
        count = len(line.knots) + len(line.days)
        return [_DatedBlock(line, one, np.zeros((count, size))) for one, size in moves]

    # The common curve is first refitted alone, and only its further change is kept. So covariates
    # that say nothing leave it as the network's prior has shaped it.
    common = blocks_of(np.ones((n_rows, 1)))
    state.settle(common, [], [])
    offset = -np.hstack([block.mean for block in common])[0]
    found = [(term, blocks_of(x)) for term, x in _terms(covariates, kinds, shares)]
    dated = [
        dated_blocks_of(Timeline.of(column, x, shares))
        for column, x in enumerate(covariates.T)
        if kinds[column] == "date" and not np.isnan(x).all()
    ]
    undated = [block for _, blocks in found for block in blocks]
    state.settle(common, undated, dated)
    if any(block.breaks for blocks in dated for block in blocks):
        dated = [_finer_at_jumps(blocks) for blocks in dated]
        state.settle(common, undated, dated)
    offset += np.hstack([block.mean for block in common])[0]

    effects = []
    for term, blocks in found:
        mean = np.hstack([block.mean for block in blocks])
        if isinstance(term, Levels):  # A level without rows gets the mean of those with rows.
            sizes = blocks[0].design.T @ shares
            offset += (middle := sizes @ mean)
            mean = mean - np.outer(sizes > 0, middle)
        effects.append(Effects(term, mean, np.sqrt(np.hstack([b.variance for b in blocks]))))
    for index, walks in enumerate(dated):
        rng, line = draw_stream(seed, index), walks[0].timeline
        posteriors = [state.dated(walk)[0] for walk in walks]
        paths = np.concatenate([one.drift.paths(rng) for one in posteriors], axis=2)
        daily = np.concatenate([one.departures() for one in posteriors], axis=2)
        effects += [line.effects(paths), line.daily_effects(*daily)]
    return curve.replace(
        source=Segmented(curve.source, n_classes, tilts, offset, tuple(effects), seed)
    )


def _finer_at_jumps(blocks: list[_DatedBlock]) -> list[_DatedBlock]:
    """The same paths on a finer timeline, where their jumps are to be found again."""
    line = blocks[0].timeline
    count = len(line.knots)
    if not (breaks := [knot for block in blocks for knot in block.breaks if knot < count]):
        return blocks
    finer = line.finer_at(breaks)

    def refined(block: _DatedBlock) -> _DatedBlock:
        path = make_interp_spline(line.knots, block.mean[:count], k=1)(finer.knots)
        return _DatedBlock(finer, block.direction, np.vstack([path, block.mean[count:]]))

    return [refined(block) for block in blocks]


class _State:
    """The rows' logits (K, n) under the present weights."""

    def __init__(self, logits: Floats, data: CalibrationSet) -> None:
        self.logits, self.proba, self.weights = logits, softmax(logits, axis=0), data.weights
        self.targets = np.arange(len(logits))[:, None] == data.labels

    def centred(self, change: Floats) -> Floats:
        return change - np.einsum("kn,kn->n", self.proba, change)

    def inner(self, a: Floats, b: Floats) -> float:
        """The curvature of the log loss between two changes of the logits."""
        return float(np.einsum("kn,kn,kn->n", self.proba, self.centred(a), b) @ self.weights)

    def settle(
        self, common: list[_Block], blocks: list[_Block], dated: list[list[_DatedBlock]]
    ) -> None:
        for _ in range(_SWEEPS):
            moved = sum(self._update(block, np.ones(1), np.zeros(1)) for block in common)
            rate = (sum(block.is_on for block in blocks) + 0.5) / (len(blocks) + 2)
            cases = np.append(1 - rate, np.full(len(_DEVIATIONS), rate / len(_DEVIATIONS)))
            variances = np.append(0, _DEVIATIONS**2)
            moved += sum(self._update(block, variances, np.log(cases)) for block in blocks)
            moved += sum(self._update_dated(block) for column in dated for block in column)
            if moved < _SETTLED:
                break

    def _derivatives(self, direction: Floats | None) -> tuple[Floats, Floats, float]:
        """Each row's weighted residuals and curvatures, and the share of them that is free."""
        residuals, free_share = self.targets - self.proba, 1.0
        if direction is None:
            # The K shifts can move in only K - 1 ways.
            free_share = 1 - 1 / len(residuals)
            curvatures = self.proba * (1 - self.proba) / free_share
        else:
            centred = self.centred(direction)
            residuals = np.einsum("kn,kn->n", residuals, centred)[None]
            curvatures = np.einsum("kn,kn,kn->n", self.proba, centred, centred)[None]
        return residuals * self.weights, curvatures * self.weights, free_share

    def _update(self, block: _Block, variances: Floats, log_prior: Floats) -> float:
        """Returns the square of the step, in standard errors."""
        residuals, curvatures, free_share = self._derivatives(block.direction)
        curvature = (block.design**2).T @ curvatures.T
        pull = block.design.T @ residuals.T + curvature * block.mean

        spreads = variances[:, None, None] / (1 + variances[:, None, None] * curvature)
        evidence = spreads * pull**2 - free_share * np.log1p(variances[:, None, None] * curvature)
        cases = softmax(log_prior + evidence.sum(axis=(1, 2)) / 2)
        spread, square = (np.tensordot(cases, x, 1) for x in (spreads, spreads**2))
        block.variance = spread + (square - spread**2).clip(0) * pull**2
        block.is_on = 1 - cases[0]

        step = np.clip(spread * pull - block.mean, -_LONGEST_STEP, _LONGEST_STEP)
        return self._move(block, block.design, step, float(np.sum(curvature * step**2)))

    def dated(self, block: _DatedBlock) -> tuple[DatedPosterior, Floats]:
        """The block's posterior while all others stay, and the rows' curvatures."""
        residuals, curvatures, free_share = self._derivatives(block.direction)
        posterior = DatedPosterior(
            block.timeline, block.breaks, block.mean, residuals, curvatures, free_share
        )
        return posterior, curvatures

    def _update_dated(self, block: _DatedBlock) -> float:
        posterior, curvatures = self.dated(block)
        step = np.clip(posterior.mean - block.mean, -_LONGEST_STEP, _LONGEST_STEP)
        design = block.timeline.by_knot_and_day
        moved = self._move(block, design, step, float(np.sum(curvatures.T * (design @ step) ** 2)))
        if (jump := posterior.drift.sure_jump()) is None or jump in block.breaks:
            return moved
        block.breaks.append(jump)  # The next sweep looks for another.
        return np.inf

    def _move(self, block: _Block | _DatedBlock, design: Any, step: Floats, size: float) -> float:
        if size < 1e-4:
            return size
        change = (design @ step).T
        change = change if block.direction is None else change * block.direction
        # The diagonal understates the curvature where the weights of a block act alike.
        length = size / max(size, self.inner(change, change))
        block.mean = block.mean + length * step
        self.logits = self.logits + length * change
        self.proba = softmax(self.logits, axis=0)
        return length * size


def _find_tilts(
    state: _State, data: CalibrationSet, has_bias: bool, rises: bool
) -> tuple[Tilts, list[Floats]]:
    """Directions that overlap as little as they can with the shifts, and with each other."""
    logits = data.logits.astype(np.float64)
    gaps = logits.max(axis=1, keepdims=True) - logits
    typical = np.quantile(gaps.mean(axis=1), 0.75, weights=data.weights, method="inverted_cdf")
    blank = Tilts(1.0, np.eye(2), None, _LEAST_TILT if rises else None)
    scale = blank.compress_above / (2 * _REACH * (typical or gaps.max() or 1.0))
    leads = np.array([blank.leads(np, x).T for x in (state.logits.T, logits * scale)])
    masses = state.proba * state.weights
    curvatures = np.sum(masses * (1 - state.proba), axis=1) + 1e-12
    centres = np.zeros((2, data.n_classes))
    for _ in range(20 * has_bias):
        pulls = [np.sum(masses * state.centred(x), axis=1) for x in leads - centres[..., None]]
        centres += np.array(pulls) / (2 * curvatures)
    own, raw = leads = leads - centres[..., None]
    if rises:
        mixes = np.array([[1.0, 0.0]])
    else:
        # The scores tilt a segment even where the common curve is flat. Its bends are the rest.
        size = state.inner(raw, raw) + 1e-6 * curvatures.sum()
        mixes = np.array(
            [[0, np.sqrt(curvatures.sum() / size)], [1, -state.inner(own, raw) / size]]
        )
    tilts = blank.replace(scale=scale, mixes=mixes, centres=mixes @ centres if has_bias else None)
    return tilts, list(np.tensordot(mixes, leads, 1))


def segmenting_terms(covariates: Floats, kinds: list[str]) -> list[Levels]:
    """The covariates whose values may name segments."""
    terms = (Levels(column, np.unique(x[np.isfinite(x)])) for column, x in enumerate(covariates.T))
    return [term for term in terms if _are_codes(term.values, kinds[term.column])]


def _are_codes(values: Floats, kind: str) -> bool:
    if kind != "number":
        return kind == "category"
    return bool(len(values) <= _MOST_CODES and np.all(values == np.rint(values)))


def _terms(
    covariates: Floats, kinds: list[str], shares: Floats
) -> Iterator[tuple[Levels | Smooth, Any]]:
    """Each term that varies among the rows, with its design matrix."""
    for column, (x, kind) in enumerate(zip(covariates.T, kinds, strict=True)):
        values = np.unique(x[np.isfinite(x)])
        # Between two numbers, the line does as well.
        has_levels = _are_codes(values, kind) and (len(values) > 2 or kind == "category")
        levels = Levels(column, values if has_levels else values[:0])
        if np.ptp(index := levels.index(np, covariates)):
            entries = np.ones(len(x)), (np.arange(len(x)), index)
            yield levels, csr_array(entries, shape=(len(x), len(levels.values) + 2))
        if len(values) > 1 and kind == "number":
            for term in _smooth_terms(covariates, column, shares):
                yield term, term.features(np, covariates)


def _smooth_terms(covariates: Floats, column: int, shares: Floats) -> Iterator[Smooth]:
    """A line, and the bends of a random walk beside it. Each has a mean square of 1."""
    x = covariates[:, column]
    known, levels = np.isfinite(x), np.linspace(_TAIL, 1 - _TAIL, _PIECES + 1)
    knots = np.unique(np.quantile(x[known], levels, weights=shares[known], method="inverted_cdf"))
    if len(knots) < 2:
        knots = np.unique([x[known].min(), *knots, x[known].max()])
    bare = Smooth(column, knots, np.zeros(len(knots) - 1), np.eye(len(knots) - 1))
    bare = bare.replace(centre=shares @ bare.features(np, covariates) / (shares @ ~np.isnan(x)))
    basis = bare.features(np, covariates)
    covariance = (basis.T * shares) @ basis
    line = np.diff(knots) / np.ptp(knots)
    line /= np.sqrt(line @ covariance @ line + 1e-12)
    yield bare.replace(shapes=line[:, None])
    if len(knots) > 2:
        rest = np.eye(len(line)) - np.outer(line, line @ covariance)
        sizes, axes = np.linalg.eigh(rest.T @ covariance @ rest)
        axes = axes[:, 1:] * np.where(np.cos(np.arange(len(axes))) @ axes[:, 1:] < 0, -1, 1)
        yield bare.replace(shapes=rest @ axes / np.sqrt(sizes.sum() + 1e-12))
