"""The default fit: nested members, each fitted without a fold of the rows and judged on it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.draws import ScalePosterior
from calib_bnn._core.maps import Map, MeanOfDraws, ScoreLine, Softmax, chain
from calib_bnn._core.orientation import platt_line
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._inputs.arrays import Floats
from calib_bnn.bnn._laplace import Laplace
from calib_bnn.bnn._last_layer import fit_last_layers, last_layer_posterior, refit_last_layer
from calib_bnn.bnn._mixture import Unchanged
from calib_bnn.bnn._parameters import UNTRAINED, Settings
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._residuals import leaves_a_pattern
from calib_bnn.bnn._symmetric import OnShortLists
from calib_bnn.bnn._training import Job, default_settings, train_networks
from calib_bnn.bnn._training_rows import DealtRows, Design, TrainingRows, prepare_rows

_HELD_OUT_DRAWS = 16
# The factorised posterior overstates the KL term of a network that is in full use.
_LOOSE_BETA, _LOOSE_STEPS = 0.15, 3


class Candidate(NamedTuple):
    """One member under one prior."""

    member: str
    of_label: Floats  # the probability of each row's label, from the fit without its fold
    sources: Sequence[Map]  # what a prediction draws from, in equal parts
    elbo_curve: Floats = np.zeros(0)
    settings: Settings = UNTRAINED


class _Split(NamedTuple):
    """The rows of one fit, and the line that their logits have had."""

    line: Map
    dealt: DealtRows


class CrossFit(NamedTuple):
    """Lists over splits have all the rows first, and then those without each fold."""

    design: Design
    dealt: DealtRows
    whole: CalibrationSet | None  # all the rows, if those that were dealt are only a subsample
    to_given: ScoreLine | None  # back to the scores as they were given, if a line has moved them
    params: dict[str, Any]
    seed: int

    def candidates(self) -> Iterator[Candidate]:
        splits = list(self._splits())
        yield self._identity(len(splits) - 1)
        yield self._temperature(splits)
        rows = [prepare_rows(split.dealt, self.design) for split in splits]
        fits: Sequence[Laplace | None] = [None] * len(rows)
        if self.design.prior:
            fits = tight = fit_last_layers(rows, self.design)
            yield self._last_layer(splits, rows, tight, self.design)
            design = self.design._replace(prior=self.design.prior.loosened())
            yield self._last_layer(splits, rows, fit_last_layers(rows, design, tight), design)
            fitted = last_layer_posterior(tight[0], self.design, self.seed)
            if not leaves_a_pattern(rows[0], fitted, by_class=not self.design.keeps_order):
                return
        yield from self._networks(splits, rows, fits)

    def _splits(self) -> Iterator[_Split]:
        yield _Split(chain(), self.dealt)
        for fold in range(self.dealt.folds.max() + 1):
            others = self.dealt.take(self.dealt.folds != fold)
            # The line was fitted to all the labels, so each split fits its own in its place.
            is_moved = self.to_given and self.design.n_columns == 2 and not self.design.keeps_order
            if is_moved and (found := platt_line(others.data)):
                line = ScoreLine(*found)
                data = others.data._replace(logits=line.apply(np, others.data.logits))
                yield _Split(line, others._replace(data=data))
            else:
                yield _Split(chain(), others)

    def _identity(self, n_folds: int) -> Candidate:
        logits = chain(self.to_given or chain(), Unchanged())
        of_label = self._judge([self._linked(logits)] * n_folds, n_draws=1)
        return Candidate("identity", of_label, [chain(logits, Softmax())])

    def temperature_alone(self) -> Candidate:
        final = chain(self._fit_temperature(self.whole or self.dealt.data), Softmax())
        return Candidate("temperature", np.zeros(0), [final])

    def _temperature(self, splits: Sequence[_Split]) -> Candidate:
        scales = (chain(line, self._fit_temperature(dealt.data)) for line, dealt in splits[1:])
        of_label = self._judge([self._linked(scale) for scale in scales])
        return self.temperature_alone()._replace(of_label=of_label)

    def _fit_temperature(self, data: CalibrationSet) -> Map:
        counts = None
        if self.design.shortlist is not None:
            values, counts = np.hsplit(data.logits, 2)
            data = data._replace(logits=values)
        return ScalePosterior.of(fit_temperature(data, counts=counts), self.seed)

    def _last_layer(
        self,
        splits: Sequence[_Split],
        rows: Sequence[TrainingRows],
        fits: Sequence[Laplace],
        design: Design,
    ) -> Candidate:
        held_out = [last_layer_posterior(fit, design, self.seed) for fit in fits[1:]]
        fit = refit_last_layer(self.whole, rows[0], design, fits[0]) if self.whole else fits[0]
        final = rows[0].source(last_layer_posterior(fit, design, self.seed), design)
        curve = np.array(fit.log_evidences) / (self.whole or self.dealt.data).total_weight
        return Candidate("last_layer", self._judge_networks(splits, rows, held_out), [final], curve)

    def _networks(
        self, splits: Sequence[_Split], rows: Sequence[TrainingRows], fits: Sequence[Laplace | None]
    ) -> Iterator[Candidate]:
        max_iter = default_settings(rows[0], self.design).max_iter
        tight, loose = [], []
        for fold, (own, fit) in enumerate(zip(rows[1:], fits[1:], strict=True)):
            settings = default_settings(own, self.design)._replace(max_iter=max_iter)
            tight.append(Job(own, fit, settings, (self.seed + 1 + fold) % 2**32))
            # A last layer that starts fitted would keep work that it does worse.
            fit = fit and fit._replace(mean=0 * fit.mean)
            settings = settings._replace(beta=_LOOSE_BETA, max_iter=_LOOSE_STEPS * max_iter)
            loose.append(tight[-1]._replace(last_layer=fit, settings=settings))
        for jobs in (tight, loose):
            networks, curves = zip(*train_networks(jobs, self.design, self.params), strict=True)
            sources = [
                chain(split.line, own.source(network, self.design))
                for split, own, network in zip(splits[1:], rows[1:], networks, strict=True)
            ]
            of_label = self._judge_networks(splits, rows, networks)
            yield Candidate("network", of_label, sources, np.mean(curves, 0), jobs[0].settings)

    def _linked(self, logits: Map) -> Map:
        """From a posterior of logits to one of probabilities, on the rows that were dealt."""
        return chain(logits, Softmax()) if self.design.shortlist is None else OnShortLists(logits)

    def _judge_networks(
        self,
        splits: Sequence[_Split],
        rows: Sequence[TrainingRows],
        networks: Sequence[NetworkPosterior],
    ) -> Floats:
        sources = [
            chain(split.line, own.source(network, self.design))
            if self.design.shortlist is None
            else chain(own.features, network)
            for split, own, network in zip(splits[1:], rows[1:], networks, strict=True)
        ]
        return self._judge(sources)

    def _judge(self, sources: Sequence[Map], n_draws: int = _HELD_OUT_DRAWS) -> Floats:
        """``sources`` were fitted without each fold in turn."""
        of_label = np.empty(len(self.dealt.folds))
        for fold, source in enumerate(sources):
            logits, labels, _ = self.dealt.data.take(is_held := self.dealt.folds == fold)
            proba = MeanOfDraws(source, n_draws).apply(np, logits.astype(np.float64))
            if self.design.shortlist is not None:  # The classes of a bin share its probability.
                proba /= logits[:, self.design.n_columns :].clip(1)
            of_label[is_held] = proba[np.arange(len(labels)), labels]
        return of_label
