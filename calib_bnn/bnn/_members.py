"""The default fit: nested members, each cross-validated on the same folds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.draws import ScalePosterior
from calib_bnn._core.maps import Map, MeanOfDraws, ScoreLine, Softmax, chain
from calib_bnn._core.margins import platt_line
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._inputs.arrays import Floats
from calib_bnn.bnn._laplace import LastLayerFit
from calib_bnn.bnn._last_layer import fit_last_layers, last_layer_posterior, refit_last_layers
from calib_bnn.bnn._mixture import Unchanged
from calib_bnn.bnn._parameters import UNTRAINED, Settings
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._residuals import leaves_a_pattern
from calib_bnn.bnn._symmetric import OnShortLists
from calib_bnn.bnn._training import Job, default_settings, train_networks
from calib_bnn.bnn._training_rows import DealtRows, Design, TrainingRows, prepare_rows

_HELD_OUT_DRAWS = 16
# For a member that may be hopeless: next to nothing, but enough to keep its weight above 0.
_LEAST_COUNT = 0.01


class _Recipe(NamedTuple):
    """How the folds' networks differ from one with the default settings."""

    settings: dict[str, Any]
    steps: int = 1  # as a multiple


_DEFAULT = _Recipe({})
_LINEAR = _Recipe({"hidden_layer_sizes": (), "beta": 1.0})
# The factorised posterior overstates the KL term of a network that is in full use.
_COLD = _Recipe({"beta": 0.15}, steps=3)


class Candidate(NamedTuple):
    """One member under one prior."""

    member: str
    likelihoods: Floats  # of each row's label, under the fit without its fold
    sources: Sequence[Map]  # what a prediction draws from, in equal parts: a network lacks features
    pseudo_count: float  # in the Dirichlet prior on the members' weights
    elbo_curve: Floats = np.zeros(0)
    settings: Settings = UNTRAINED


class _Split(NamedTuple):
    """The rows of one fit, and Platt's line if it has been applied to their logits."""

    line: Map
    dealt: DealtRows


class CrossFit(NamedTuple):
    """Lists over splits have all the rows first, and then those without each fold."""

    design: Design
    dealt: DealtRows
    all_rows: CalibrationSet | None  # all the rows, if those that were dealt are only a subsample
    to_given: ScoreLine | None  # back to the scores as they were given, if a line has moved them
    params: dict[str, Any]
    seed: int

    def candidates(self, whole: TrainingRows) -> Iterator[Candidate]:
        splits = list(self._splits())
        yield self._identity(len(splits) - 1)
        yield self._temperature(splits)
        rows = [whole, *(prepare_rows(split.dealt, self.design) for split in splits[1:])]
        if not (prior := self.design.prior):
            for recipe in (_DEFAULT, _COLD):
                yield self._networks(splits, rows, [None] * len(rows), recipe, self.design)
            return
        designs = self.design, self.design._replace(prior=prior.loosened())
        tight = fit_last_layers(rows, self.design)
        both = tight, fit_last_layers(rows, designs[1], tight)
        finals = [fits[0] for fits in both]
        if self.all_rows:
            starts = np.array([final.mean for final in finals])
            finals = refit_last_layers(self.all_rows, rows[0], designs, starts)
        # On rows with few errors the loose prior's draws stray, which held-out rows hardly show.
        # A free curve wins a nat or two by chance, so two classes get larger pseudo-counts.
        tight_count, loose_count = (3.0, 2.25) if prior.shape.is_curve else (1.0, 1.5)
        counts = tight_count, _LEAST_COUNT + loose_count * rows[0].data_share
        for fits, final, count in zip(both, finals, counts, strict=True):
            yield self._last_layer(splits, rows, fits[1:], final, count)

        fitted = last_layer_posterior(tight[0], self.design, self.seed)
        has_pattern = leaves_a_pattern(rows[0], fitted, by_class=not self.design.keeps_order)
        is_by_class = self.design.n_columns > 2 and not self.design.keeps_order
        # With very many classes, their own terms are not in the last layer.
        if is_by_class and (has_pattern or not prior.shape.has_class_terms):
            # The discriminant costs no KL, so it would crowd out a better matrix.
            design = self.design._replace(prior=prior.without_discriminant())
            yield self._networks(splits, rows, tight, _LINEAR, design)
        if has_pattern:
            yield self._networks(splits, rows, tight, _COLD, self.design)

    def _splits(self) -> Iterator[_Split]:
        yield _Split(chain(), self.dealt)
        for fold in range(self.dealt.folds.max() + 1):
            others = self.dealt.take(self.dealt.folds != fold)
            line, data = self._with_own_line(others.data)
            yield _Split(line, others._replace(data=data))

    def _with_own_line(self, data: CalibrationSet) -> tuple[Map, CalibrationSet]:
        """A line that moved the scores has seen all the labels, so each fit finds its own."""
        is_moved = self.to_given and self.design.n_columns == 2 and not self.design.keeps_order
        line = platt_line(data) if is_moved else None
        if line is None or (self.design.is_monotone and line.slope <= 0):
            return chain(), data
        return line, data._replace(logits=line.apply(np, data.logits))

    def _identity(self, n_folds: int) -> Candidate:
        logits = chain(self.to_given or chain(), Unchanged())
        likelihoods = self._held_out([self._with_softmax(logits)] * n_folds, n_draws=1)
        return Candidate("identity", likelihoods, [chain(logits, Softmax())], _LEAST_COUNT)

    def temperature_alone(self) -> Candidate:
        line, data = self._with_own_line(self.all_rows or self.dealt.data)
        final = chain(line, self._fit_temperature(data), Softmax())
        return Candidate("temperature", np.zeros(0), [final], _LEAST_COUNT)

    def _temperature(self, splits: Sequence[_Split]) -> Candidate:
        scales = (chain(line, self._fit_temperature(dealt.data)) for line, dealt in splits[1:])
        likelihoods = self._held_out([self._with_softmax(scale) for scale in scales])
        return self.temperature_alone()._replace(likelihoods=likelihoods)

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
        fits: Sequence[LastLayerFit],
        final: LastLayerFit,
        pseudo_count: float,
    ) -> Candidate:
        posterior, *held_out = (
            last_layer_posterior(fit, self.design, self.seed) for fit in (final, *fits)
        )
        curve = np.array(final.log_evidences) / (self.all_rows or self.dealt.data).total_weight
        likelihoods = self._held_out_by_networks(splits, rows, held_out)
        return Candidate("last_layer", likelihoods, [posterior], pseudo_count, curve)

    def _networks(
        self,
        splits: Sequence[_Split],
        rows: Sequence[TrainingRows],
        fits: Sequence[LastLayerFit | None],
        recipe: _Recipe,
        design: Design,
    ) -> Candidate:
        max_iter, jobs = recipe.steps * default_settings(rows[0], design).max_iter, []
        for fold, (own, fit) in enumerate(zip(rows[1:], fits[1:], strict=True)):
            settings = default_settings(own, design)._replace(max_iter=max_iter, **recipe.settings)
            # Started at its optimum, the last layer would keep what the other parts learn better.
            start = fit and fit._replace(mean=0 * fit.mean)
            jobs.append(Job(own, start, settings, (self.seed + 1 + fold) % 2**32))
        networks, curves = zip(*train_networks(jobs, design, self.params), strict=True)
        likelihoods = self._held_out_by_networks(splits, rows, networks)
        return Candidate(
            "network", likelihoods, networks, 1.0, np.mean(curves, 0), jobs[0].settings
        )

    def _with_softmax(self, logits: Map) -> Map:
        """From a posterior of logits to one of probabilities, on the rows that were dealt."""
        return chain(logits, Softmax()) if self.design.shortlist is None else OnShortLists(logits)

    def _held_out_by_networks(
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
        return self._held_out(sources)

    def _held_out(self, sources: Sequence[Map], n_draws: int = _HELD_OUT_DRAWS) -> Floats:
        """The held-out likelihoods, from ``sources`` that were fitted without each fold in turn."""
        likelihoods = np.empty(len(self.dealt.folds))
        for fold, source in enumerate(sources):
            logits, labels, *_ = self.dealt.data.take(is_held := self.dealt.folds == fold)
            proba = MeanOfDraws(source, n_draws).apply(np, logits.astype(np.float64))
            if self.design.shortlist is not None:  # The classes of a bin share its probability.
                proba /= logits[:, self.design.n_columns :].clip(1)
            likelihoods[is_held] = proba[np.arange(len(labels)), labels]
        return likelihoods
