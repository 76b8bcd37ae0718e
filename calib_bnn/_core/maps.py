"""The fitted map, the ways in which maps compose, and the steps that many of them share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from calib_bnn._core.numerics import expit, in_row_blocks, softmax
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace
from calib_bnn._records.record import Record

# The most numbers that the draws for a block of rows should hold.
DRAW_ELEMENTS = 1 << 21
_LEAST_SINGLE = 1e-37


class Map(Record, ABC):
    """What a fit returns: every number that prediction needs, and one function of them."""

    # What ``serving`` has prepared from it. A slot is no field, so no file, pickle or copy has it.
    __slots__ = ("_served",)

    @abstractmethod
    def apply(self, xp: Namespace, x: Array, /) -> Array:
        """A pure function of rows, written against the array API standard.

        Whoever passes a library other than NumPy has first converted the arrays of ``prepared()``.
        """

    def prepared(self) -> "Map":
        """The same function, with all done that no row affects, and no field that it ignores."""
        return self

    def draws(self, n_draws: int) -> "Map":
        """Fixed draws from the posterior, as one prepared map whose results gain a first axis."""
        return self.prepared()

    def averaged_draws(self) -> int | None:
        """The number of draws that ``apply`` averages, if it is such a mean."""
        return None


class Deferred(Map):
    """A map that is stored in one form, and applied in the form that ``prepared`` gives."""

    def apply(self, xp: Namespace, x: Array) -> Array:
        return self.prepared().apply(xp, x)


class Posterior(Map):
    """A distribution over maps. It defines ``draws``, and predicts through :class:`MeanOfDraws`."""

    def apply(self, xp: Namespace, x: Array) -> Array:
        raise TypeError("A posterior gives draws of a map. Apply those, or their mean.")


class Chain(Map, name="chain", version=1):
    steps: tuple[Map, ...]

    def apply(self, xp: Namespace, x: Array) -> Array:
        for step in self.steps:
            x = step.apply(xp, x)
        return x

    def prepared(self) -> Map:
        return chain(*(step.prepared() for step in self.steps))

    def draws(self, n_draws: int) -> Map:
        return chain(*(step.draws(n_draws) for step in self.steps))

    def averaged_draws(self) -> int | None:
        return next(filter(None, (step.averaged_draws() for step in self.steps)), None)


def chain(*steps: Map) -> Chain:
    return Chain(steps)


class Blend(Map, name="blend", version=1):
    members: tuple[Map, ...]
    shares: tuple[float, ...]

    def apply(self, xp: Namespace, x: Array) -> Array:
        pairs = zip(self.members, self.shares, strict=True)
        return sum(share * member.apply(xp, x) for member, share in pairs)

    def prepared(self) -> Map:
        return self.replace(members=[member.prepared() for member in self.members])


class MeanOfDraws(Deferred, name="mean_of_draws", version=1):
    source: Map
    n_draws: int

    def prepared(self) -> Map:
        drawn, weights = self.weighted_draws()
        return chain(_Sum(drawn, weights[:, None, None]), _Normalise())

    def weighted_draws(self) -> tuple[Map, Floats]:
        return self.source.draws(self.n_draws), np.ones(self.n_draws)

    def draws(self, n_draws: int) -> Map:
        return chain(self.source.draws(n_draws), _Normalise())

    def averaged_draws(self) -> int:
        return self.n_draws


def share_out_draws(shares: Floats, n_draws: int) -> Ints:
    """Whole antithetic pairs for each part of a mixture, and one at least."""
    return 2 * np.ceil(shares * n_draws / 2).astype(int).clip(1)


class _Sum(Map):
    drawn: Map
    weights: Floats

    def apply(self, xp: Namespace, x: Array) -> Array:
        def total(rows: Array) -> Array:
            draws = self.drawn.apply(xp, rows)
            return xp.sum(draws * xp.astype(self.weights, draws.dtype), axis=0)

        return in_row_blocks(xp, total, x, self.weights.shape[0] * x.shape[1], DRAW_ELEMENTS)


class _Normalise(Map):
    """A network may run in float32, but rows of probabilities sum to 1 in float64."""

    def apply(self, xp: Namespace, x: Array) -> Array:
        if x.dtype == xp.float32:  # Its underflow would rule a class out.
            x = xp.maximum(x, _LEAST_SINGLE)
        x = xp.astype(x, xp.float64, copy=False)
        return x / xp.sum(x, axis=-1, keepdims=True)


class Opaque(Map, name="opaque", version=1):
    """A user's estimator in the place of a map. It runs on NumPy only, and is never exported."""

    estimator: Any

    def apply(self, xp: Namespace, logits: Array) -> Array:
        return self.estimator.predict_proba(np.ascontiguousarray(logits))


class Scale(Map, name="scale", version=1):
    factor: Any  # a number, or draws of shape (draws, 1, 1)

    def apply(self, xp: Namespace, logits: Array) -> Array:
        return logits * self.factor


class ScoreLine(Map, name="score_line", version=1):
    slope: float
    offsets: Floats

    def apply(self, xp: Namespace, logits: Array) -> Array:
        return logits * self.slope + self.offsets


class Softmax(Map, name="softmax", version=1):
    def apply(self, xp: Namespace, logits: Array) -> Array:
        return softmax(xp, logits)


class Expit(Map):
    def apply(self, xp: Namespace, log_odds: Array) -> Array:
        return expit(xp, log_odds)


class Reweigh(Map, name="reweigh", version=1):
    """Multiply each class's probability by its factor, as a change of the class rates does."""

    factors: Floats

    def apply(self, xp: Namespace, proba: Array) -> Array:
        proba = xp.astype(proba, xp.float64, copy=False) * self.factors
        return proba / xp.sum(proba, axis=-1, keepdims=True)


class Around(Map):
    """A map that mends another's probabilities, for which it also needs the logits."""

    inner: Map

    def prepared(self) -> Map:
        return self.replace(inner=self.inner.prepared())

    def draws(self, n_draws: int) -> Map:
        return self.replace(inner=self.inner.draws(n_draws))

    def averaged_draws(self) -> int | None:
        return self.inner.averaged_draws()


class KeepTop(Around, name="keep_top", version=1):
    """Around a map that keeps the order of a row: undo a tie or a swap that rounding has made."""

    lead: float = 2.0**-21  # enough to survive rounding to float32

    def apply(self, xp: Namespace, logits: Array) -> Array:
        proba = self.inner.apply(xp, logits)
        logits = logits[:, : proba.shape[-1]]  # Covariates may follow.
        is_best = logits == xp.max(logits, axis=1, keepdims=True)
        rival = xp.max(xp.where(is_best, 0.0, proba), axis=-1, keepdims=True)
        best = xp.max(xp.where(is_best, proba, 0.0), axis=-1, keepdims=True)
        proba = xp.where(is_best, xp.maximum(best, rival * (1 + self.lead)), proba)
        return proba / xp.sum(proba, axis=-1, keepdims=True)


class Smoothing(Map, name="smoothing", version=1):
    """Add one row's worth of the uniform distribution: n rows justify no more certainty."""

    n_rows: float
    n_classes: int

    def apply(self, xp: Namespace, proba: Array) -> Array:
        share = 1.0 / (self.n_rows + 1.0)
        return proba * (1.0 - share) + share / self.n_classes
