"""All that an online calibrator knows: a fitted map, the filters above it, and the time."""

from collections.abc import Callable, Iterable
from typing import Self

import numpy as np

from calib_bnn._core.maps import DRAW_ELEMENTS, Map, MeanOfDraws, Posterior, share_out_draws
from calib_bnn._core.numerics import by_column, softmax
from calib_bnn._core.serving import remembered
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace, row_blocks
from calib_bnn._inputs.sampling import systematic
from calib_bnn.online._bank import Bank
from calib_bnn.online._batch import Batch
from calib_bnn.online._clock import TICK_ROWS, Clock, steps
from calib_bnn.online._counting import Counting
from calib_bnn.online._layer import Design, Features
from calib_bnn.online._loss import Labelled


class Stream(Posterior, name="online_stream", version=1):
    """From ``[logits, covariates]`` to draws of the probabilities, some time after the labels."""

    base: Map
    bank: Bank
    clock: Clock
    counting: Counting
    n_base_observations: float | None  # None if the base has no posterior
    n_observations: float
    ahead: float | None = None  # in ticks; by default, to the next batch
    horizon_step: float = 0.05  # times ahead that differ by less than this share have one forecast
    n_draws: int = 48
    # The draws already allow for few rows, so the uniform mix only has to rule out certainty.
    smoothing_rows: float = 1e6

    def draws(self, n_draws: int) -> Map:
        bank = self.bank.after(self.horizon())
        chosen = systematic(bank.shares * n_draws)
        weights = bank.draw(np.bincount(chosen, minlength=len(bank.shares)))
        if self.n_base_observations is None:
            return self.corrected(weights)
        # The layer cannot tell all that the base was unsure of. That fades as rows are added.
        spread = min(self.n_base_observations / self.n_observations, 1.0) ** 0.5
        return self.corrected(weights).replace(base_draws=self.base.draws(n_draws), spread=spread)

    def horizon(self) -> float:
        if self.ahead is not None:
            return self.ahead
        clock = self.clock
        return max(clock.ticks_to_next_batch(), clock.ticks(clock.now - clock.position))

    def corrected(self, weights: Floats) -> Map:
        return _Corrected(self._served_base(), self.bank.features, weights)

    def given(self, batch: Batch) -> Self:
        """Each step is predicted, to weigh the filters, and then learned."""
        counting, weights = self.counting.weighed(batch.seen, batch.total_weight)
        n_classes = (proba := self._base_proba(batch.inputs)).shape[1]
        if batch.seen.groups is not None:
            residuals = self._residuals(proba, batch)
            counting, weights = counting.grouped(residuals, weights, batch.seen.groups)
        times = batch.times or self.clock.count_off(weights, in_order=batch.in_order)
        times = self.clock.without_slips(times)
        before = self.clock.started(times)
        clock = before.including(times.values, weights.sum())
        # A gap is measured at the pace of the rows before it.
        ticks = (before if before.latest > before.first else clock).ticks

        stream, left = self.replace(clock=clock, counting=counting), weights.sum()
        judged = stream
        for step in steps(times.values, weights, clock.position):
            # Filters are judged as they are used: a whole usual batch ahead.
            judged = stream if left >= clock.usual_batch else judged
            parts = (self._labelled(proba, batch, weights, p) for p in _in_parts(step, n_classes))
            earliest, size = times.values[step[0]], weights[step].sum()
            time = earliest + (times.values[step] - earliest) @ weights[step] / size
            stream, left = stream._stepped(parts, time, size, ticks, judged), left - size
        return stream

    def _stepped(
        self,
        parts: Iterable[Labelled],
        time: float,
        size: float,
        ticks: Callable[[float], float],
        judged: Self,
    ) -> Self:
        """With the rows of one step, which ``judged`` has to predict."""
        bank, clock, n_seen = self.bank, self.clock, self.n_observations
        ahead, lag = ticks(time - judged.clock.position), max(ticks(clock.position - time), 0.0)
        forecaster = judged.bank.after(max(ahead, 0.0))
        # A forecast from few rows may win by luck, and a label of long ago tests no forecast.
        say = min(n_seen / size, 1.0) * clock.timeliness(lag)
        if not lag:
            bank = bank.after(ticks(time - clock.position)) if n_seen else bank
            clock = clock.replace(position=time, last_step=size)
        for rows in parts:
            if say:
                bank = bank.judged(forecaster.forecasts(rows, max(-ahead, 0.0)), say * rows.weights)
            bank = bank.given(rows, lag)
        n_seen += size
        return self.replace(
            bank=bank.replace(age=max(n_seen / TICK_ROWS, bank.age)),
            clock=clock.replace(mean_lag=clock.mean_lag + (lag - clock.mean_lag) * size / n_seen),
            n_observations=n_seen,
        )

    def _served_base(self) -> Map:
        return remembered(self.base, (), self.base.prepared)

    def _base_proba(self, inputs: Floats) -> Floats:
        base, proba = self._served_base(), np.empty((len(inputs), len(self.bank.features.centre)))
        for rows in row_blocks(*proba.shape):
            proba[rows] = base.apply(np, by_column(np, inputs[rows]))
        return proba

    def _design(self, proba: Floats, batch: Batch, rows: Ints | slice) -> Design:
        return self.bank.features.design(np, proba[rows], batch.inputs[rows, : proba.shape[1]])

    def _labelled(self, proba: Floats, batch: Batch, weights: Floats, rows: Ints) -> Labelled:
        design = self._design(proba, batch, rows)
        return Labelled(design, batch.labels[rows], weights[rows], batch.is_in_sample)

    def _residuals(self, proba: Floats, batch: Batch) -> Floats:
        """Under the leading filter, so that drift which has been followed is no correlation."""
        leader = self.bank.filters[int(self.bank.shares.argmax())].weights()[0].reshape(1, -1)
        residuals = np.empty_like(proba)
        for rows in row_blocks(*proba.shape):
            residuals[rows] = softmax(np, self._design(proba, batch, rows).logits(np, leader)[0])
        residuals[np.arange(len(proba)), batch.labels] -= 1
        return residuals


class MeanOfFilters(MeanOfDraws):
    """Weighs each filter's own mean, so a small share neither vanishes nor is rounded up."""

    source: Stream

    def weighted_draws(self) -> tuple[Map, Floats]:
        # Possible drift widens the intervals. In the mean it would only inflate rare classes.
        horizon = self.source.horizon()
        near = min(horizon, self.source.clock.ticks_to_next_batch())
        bank = self.source.bank.after(near)
        bank = bank.replace(filters=[each.faded(horizon - near) for each in bank.filters])
        counts = share_out_draws(bank.shares, self.n_draws)
        return self.source.corrected(bank.draw(counts)), np.repeat(bank.shares / counts, counts)


class _Corrected(Map):
    base: Map
    features: Features
    weights: Floats  # (draws, P)
    base_draws: Map | None = None
    spread: float = 0.0  # how much of their scatter is kept

    def apply(self, xp: Namespace, x: Array) -> Array:
        proba = self.base.apply(xp, x)
        design = self.features.design(xp, proba, x[:, : proba.shape[1]])
        logits = design.logits(xp, self.weights)
        if self.base_draws is not None:
            drawn = self.features.offsets(xp, self.base_draws.apply(xp, x))
            logits = logits + self.spread * (drawn - design.offsets)
        return softmax(xp, by_column(xp, logits), overwrite=True)


def _in_parts(rows: Ints, n_classes: int) -> list[Ints]:
    """Parts that fit in memory. Each is like the whole, even if the rows are sorted."""
    n_parts = 1 + len(rows) * max(n_classes, 100) // DRAW_ELEMENTS
    order = np.random.RandomState(0).permutation(rows) if n_parts > 1 else rows
    return np.array_split(order, n_parts)
