"""How covariates shift and tilt each draw of the common curve.

A term reads one covariate. A weight vector has a shift for each class, if the map has a bias, and
then its tilts. A row's vector is the sum over the terms.
"""

import numpy as np

from calib_bnn._core import Record
from calib_bnn._core.draws import antithetic_noise
from calib_bnn._core.maps import Map, Posterior
from calib_bnn._core.numerics import gaps_below_top, softmax
from calib_bnn._inputs.arrays import Array, Floats, Namespace

_LEAST_PROBABILITY = 1e-37  # float32 holds it too


class Levels(Record, name="levels", version=1):
    """A row of weights for each value, then one for a missing value and one for any other."""

    column: int
    values: Floats

    def index(self, xp: Namespace, covariates: Array) -> Array:
        x, count = covariates[:, self.column], self.values.shape[0]
        is_missing = xp.isnan(x)
        other = count + 1 - xp.astype(is_missing, xp.int64)
        if not count:
            return other
        found = xp.minimum(xp.searchsorted(self.values, xp.where(is_missing, 0.0, x)), count - 1)
        return xp.where(xp.take(self.values, found, axis=0) == x, found, other)

    def effect(self, xp: Namespace, covariates: Array, weights: Array) -> Array:
        return xp.take(weights, self.index(xp, covariates), axis=1)


class Days(Levels, name="days", version=1):
    """Levels that are the days of a column of dates."""

    def index(self, xp: Namespace, covariates: Array) -> Array:
        return super().index(xp, xp.floor(covariates))


class Smooth(Record, name="smooth", version=1):
    """Curves that are linear between the knots, flat beyond them, and 0 for a missing value."""

    column: int
    knots: Floats
    centre: Floats
    shapes: Floats  # (pieces, curves): each curve in the piecewise-linear basis

    def features(self, xp: Namespace, covariates: Array) -> Array:
        x, knots = covariates[:, self.column : self.column + 1], self.knots
        basis = xp.clip((x - knots[:-1]) / (knots[1:] - knots[:-1]), 0.0, 1.0) - self.centre
        return xp.matmul(xp.where(xp.isnan(x), 0.0, basis), self.shapes)

    def effect(self, xp: Namespace, covariates: Array, weights: Array) -> Array:
        return xp.matmul(self.features(xp, covariates), weights)


class Rounded(Record, name="rounded", version=1):
    """A term that reads its column to float32's precision, so that an export loses nothing."""

    term: Smooth | Days

    @property
    def column(self) -> int:
        return self.term.column

    def effect(self, xp: Namespace, covariates: Array, weights: Array) -> Array:
        # Another column may hold numbers beyond float32's range.
        rounded = xp.astype(xp.clip(covariates, -1e38, 1e38), xp.float32)
        return self.term.effect(xp, xp.astype(rounded, covariates.dtype), weights)


class Tilts(Record, name="tilts", version=1):
    """The ways in which a curve's slope can change, along its own logits or along the scores."""

    scale: float  # of the logits
    mixes: Floats  # (tilts, 2): how much each follows the curve, and how much the scores
    centres: Floats | None  # (tilts, K): what a shift would do as well. None without shifts.
    least: float | None  # a bound that keeps the curve rising
    compress_above: float = 14.0

    def leads(self, xp: Namespace, logits: Array) -> Array:
        """The logits less their largest, with those far below it compressed."""
        return -gaps_below_top(xp, logits, self.compress_above)

    def moved(self, xp: Namespace, log_proba: Array, logits: Array, weights: Array) -> Array:
        n_shifts = weights.shape[-1] - self.mixes.shape[0]
        tilts = weights[..., n_shifts:]
        if self.least is not None:
            tilts = xp.maximum(tilts, self.least)
        slopes = xp.matmul(tilts, self.mixes)
        moved = log_proba + slopes[..., :1] * self.leads(xp, log_proba)
        moved = moved + slopes[..., 1:] * self.leads(xp, logits * self.scale)
        if self.centres is None:
            return moved
        return moved + weights[..., :n_shifts] - xp.matmul(tilts, self.centres)


class Effects(Record, name="effects", version=1):
    term: Levels | Smooth | Rounded
    mean: Floats
    deviation: Floats

    def drawn(self, n_draws: int, seed: int) -> Floats:
        return self.mean + antithetic_noise(n_draws, self.mean.shape, seed) * self.deviation


class Paths(Effects, name="paths", version=1):
    """Effects that are neither independent nor Gaussian, so the fit has drawn them."""

    standardised: Floats  # (draws, rows of weights, size of a vector)

    def drawn(self, n_draws: int, seed: int) -> Floats:
        noise = self.standardised.take(np.arange(n_draws), axis=0, mode="wrap") * self.deviation
        return self.mean + noise - noise.mean(axis=0)


class Segmented(Posterior, name="segmented", version=1):
    """From ``[logits, covariates]`` to draws of the probabilities."""

    source: Map
    n_classes: int
    tilts: Tilts
    common: Floats  # what the covariates change of the curve that all rows share
    effects: tuple[Effects, ...]
    seed: int

    def draws(self, n_draws: int) -> Map:
        terms, drawn = [], []
        for index, each in enumerate(self.effects):
            terms.append(each.term)
            drawn.append(each.drawn(n_draws, (self.seed + 1 + index) % 2**32))
        common = np.tile(self.common, (n_draws, 1, 1))
        inner = self.source.draws(n_draws)
        return _Moved(inner, self.n_classes, self.tilts, common, tuple(terms), tuple(drawn))


class _Moved(Map):
    inner: Map
    n_classes: int
    tilts: Tilts
    common: Floats
    terms: tuple[Levels | Smooth | Rounded, ...]
    weights: tuple[Floats, ...]  # each (draws, rows of weights, size of a vector)

    def apply(self, xp: Namespace, x: Array) -> Array:
        logits, covariates = x[:, : self.n_classes], x[:, self.n_classes :]
        total = self.common
        for term, weights in zip(self.terms, self.weights, strict=True):
            total = total + term.effect(xp, covariates, weights)
        log_proba = logarithm(xp, xp.astype(self.inner.apply(xp, logits), logits.dtype))
        return softmax(xp, self.tilts.moved(xp, log_proba, logits, total))


def logarithm(xp: Namespace, proba: Array) -> Array:
    return xp.log(xp.maximum(proba, _LEAST_PROBABILITY))
