"""Gaussian filters on the layer's weights, each with its own guess at how fast they drift.

Time is in ticks, which are 100 rows at the stream's usual pace. A stream's age is in ticks too.
"""

from typing import NamedTuple, Self

import numpy as np

from calib_bnn._core import Record
from calib_bnn._inputs.arrays import Floats
from calib_bnn.online._layer import N_SLOPES, Features
from calib_bnn.online._loss import Labelled, draw, posterior


class Guess(NamedTuple):
    """Deviations are relative to those of ``_UNITS``."""

    share: float  # before any label
    level: float  # the prior deviation of the slopes and biases
    shape: float  # of the other weights, which are left out at 0
    haste: float  # from 0, for a drift that takes the stream's whole age, to 1, for one tick
    swing: float = 0.0  # the deviation of passing departures


_GUESSES = (
    Guess(8, level=0.2, shape=0.1, haste=0),
    Guess(2, level=0.5, shape=0.5, haste=0),
    Guess(1, level=1, shape=1, haste=0.5),
    Guess(2, level=1, shape=0, haste=0.5),
    Guess(0.5, level=1, shape=0, haste=0.75),
    Guess(0.1, level=1, shape=0, haste=1),
    Guess(1, level=1, shape=0, haste=0.4, swing=0.25),
    Guess(0.1, level=1, shape=0, haste=0.6, swing=1),
)
_UNITS = {"bias": 1.0, "slope": 0.3, "linear": 0.3, "wave": 1.5}
_SHAPE_WALK = 0.3
# Beyond this many classes a filter keeps each weight's variance, and no covariances.
_MOST_DENSE_CLASSES = 128


class Filter(Record, name="online_filter", version=1):
    """The weights are the sum of a random walk and, with a ``swing``, a part that fades.

    Covariances are block-diagonal. Within a block the walk comes first, and then the swing.
    """

    mean: Floats  # (blocks, size of a block)
    covariance: Floats
    units: Floats  # (blocks, weights in a block): the variance of each weight's drift
    haste: float
    swing: float
    slowest: float = 0.003  # the variance that the walk gains over the stream's age, at haste 0
    fastest: float = 1.0  # and in a tick, at haste 1
    farthest: float = 2.0  # what it gains at most, so that a far date stays sane
    persistence: float = 0.6  # the share of a swing that outlasts a tick

    @classmethod
    def start(cls, guess: Guess, features: Features) -> Self:
        n_classes = len(features.centre)
        units = features.deviations(**_UNITS)[: None if guess.shape else N_SLOPES + n_classes]
        is_level = np.arange(len(units)) < N_SLOPES + n_classes
        shape = (1, -1) if n_classes <= _MOST_DENSE_CLASSES else (-1, 1)
        variances = (units * np.where(is_level, guess.level, guess.shape)).reshape(shape) ** 2
        units = (units * np.where(is_level, 1, _SHAPE_WALK)).reshape(shape) ** 2
        if guess.swing:
            variances = np.hstack([variances, guess.swing**2 * units])
        return cls(0 * variances, _diagonal(variances), units, guess.haste, guess.swing)

    def narrowed(self, n_rows: float) -> Self:
        """A prior, as if so many rows of each class, at even odds, had borne it out."""
        return self.replace(covariance=self.covariance / (1 + self.covariance * n_rows / 4))

    def after(self, ticks: float, age: float) -> Self:
        """What is known so much later, without labels."""
        kept, added = np.ones(self.mean.shape[1]), self._walked(ticks, age)
        if self.swing:
            kept[self.units.shape[1] :] = fade = self.persistence**ticks
            added = np.hstack([added, (1 - fade**2) * self.swing**2 * self.units])
        covariance = self.covariance * np.outer(kept, kept) + _diagonal(added)
        return self.replace(mean=self.mean * kept, covariance=covariance)

    def faded(self, ticks: float) -> Self:
        """With the mean of so much later, and no more uncertain."""
        return self.replace(mean=self.after(ticks, 1.0).mean) if ticks and self.swing else self

    def weights(self, lag: float = 0.0, age: float = 1.0) -> tuple[Floats, Floats, Floats]:
        """Their mean and covariance ``lag`` ticks ago, and their covariance with the state."""
        fade, size = self.persistence**lag, self.units.shape[1]

        def summed(parts: Floats) -> Floats:
            return parts[..., :size] + fade * parts[..., size:] if self.swing else parts

        with_state = summed(self.covariance)
        unseen = self._walked(lag, age) + (1 - fade**2) * self.swing**2 * self.units
        return summed(self.mean), summed(with_state.mT) + _diagonal(unseen), with_state

    def given(self, rows: Labelled, noise: Floats, lag: float, age: float) -> Self:
        """With the labels of rows that were scored ``lag`` ticks ago."""
        mean, covariance, with_state = self.weights(lag, age)
        precision = np.linalg.inv(covariance)
        mode, narrowed = posterior(rows, mean.ravel(), precision, noise)
        if not (lag or self.swing):
            return self.replace(mean=mode.reshape(mean.shape), covariance=narrowed)
        gain = with_state @ precision
        change = gain @ (narrowed - covariance) @ gain.mT
        return self.replace(
            mean=self.mean + np.einsum("bij,bj->bi", gain, mode.reshape(mean.shape) - mean),
            covariance=self.covariance + (change + change.mT) / 2,
        )

    def draw(self, noise: Floats, lag: float = 0.0, age: float = 1.0) -> Floats:
        mean, covariance, _ = self.weights(lag, age)
        return draw(mean, covariance, noise)

    def _walked(self, ticks: float, age: float) -> Floats:
        rate = self.fastest**self.haste * (self.slowest / age) ** (1 - self.haste)
        return -self.farthest * np.expm1(-rate * ticks / self.farthest) * self.units


def start_filters(features: Features) -> tuple[tuple[Filter, ...], Floats]:
    """Under their priors, and with their shares."""
    shares = np.array([guess.share for guess in _GUESSES])
    return tuple(Filter.start(guess, features) for guess in _GUESSES), shares / shares.sum()


def _diagonal(variances: Floats) -> Floats:
    return variances[..., None] * np.eye(variances.shape[1])
