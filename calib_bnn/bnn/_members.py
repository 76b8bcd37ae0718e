"""The default fit: nested members, each cross-validated on the same folds."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.draws import ScalePosterior
from calib_bnn._core.maps import Map, ScoreLine, Softmax, chain
from calib_bnn._core.margins import platt_line
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._devices.threads import map_blocks
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn.bnn._features import MATRIX_CLASSES
from calib_bnn.bnn._laplace import LastLayerFit
from calib_bnn.bnn._last_layer import fit_last_layers, last_layer_posterior, refit_last_layers
from calib_bnn.bnn._mixture import Allotted, Unchanged
from calib_bnn.bnn._parameters import UNTRAINED, Settings
from calib_bnn.bnn._placing import in_single
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._residuals import find_pattern
from calib_bnn.bnn._symmetric import OnShortLists
from calib_bnn.bnn._training import Job, default_settings, train_networks
from calib_bnn.bnn._training_rows import DealtRows, Design, TrainingRows, prepare_rows

_HELD_OUT_DRAWS, _HELD_OUT_SCORES = 16, 1 << 15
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
# Below this share of the loss, the longer training finds nothing more.
_FAINT_GAIN = 0.01


class Candidate(NamedTuple):
    """One member under one prior."""

    member: str
    likelihoods: Floats  # of each row's label, under the fit without its fold
    sources: Sequence[Map]  # what a prediction draws from, in equal parts: networks lack features
    pseudo_count: float  # in the Dirichlet prior on the members' weights
    elbo_curve: Floats = np.zeros(0)
    settings: Settings = UNTRAINED


class _Fold(NamedTuple):
    """The rows that are held out, and what the others have taught."""

    held_out: CalibrationSet
    line: Map  # Platt's, if it has been applied to the logits of the others
    others: TrainingRows
    tight: LastLayerFit | None = None


class CrossFit(NamedTuple):
    design: Design
    dealt: DealtRows
    all_rows: CalibrationSet | None  # all the rows, if those that were dealt are only a subsample
    to_given: ScoreLine | None  # back to the scores as they were given, if a line has moved them
    params: dict[str, Any]
    seed: int

    def candidates(self, whole: TrainingRows) -> Iterator[Candidate]:
        """``whole`` is prepared from all the rows that were dealt."""
        # First all that needs every row, so that its memory is free again for the folds.
        temperature = self.temperature_alone()
        fits = finals = fit_last_layers(whole, self.design) if self.design.prior else []
        if fits and self.all_rows:
            finals = refit_last_layers(self.all_rows, whole, self.design, fits[0])

        steps: list[Any] = [
            partial(self._judge, fold, fits) for fold in range(self.dealt.folds.max() + 1)
        ]
        steps.insert(0, partial(self._recipes, whole, fits))
        results: Any = map_blocks(call, steps)
        recipes, folds, by_fold = next(results), [], []
        for fold, likelihoods in results:
            folds += [fold] if recipes else []  # Its table is large.
            by_fold.append(likelihoods)
        of_identity, of_temperature, *of_last_layers = self._joined(by_fold)

        yield Candidate("identity", of_identity, [chain(self._unchanged, Softmax())], _LEAST_COUNT)
        yield temperature._replace(likelihoods=of_temperature)
        yield from self._last_layers(whole, finals, of_last_layers)
        for recipe in recipes:
            yield self._networks(whole, folds, recipe)

    def _recipes(self, whole: TrainingRows, fits: Sequence[LastLayerFit]) -> list[_Recipe]:
        """The networks that are worth their time."""
        design = self.design
        if not design.prior:
            return [_DEFAULT, _COLD]
        tight = last_layer_posterior(fits[0], design, self.seed)
        pattern = find_pattern(whole, tight, by_class=not design.keeps_order)
        # With very many classes, their own terms are not in the last layer.
        lacks_terms = design.n_columns > MATRIX_CLASSES and not design.keeps_order
        is_linear = pattern is not None and pattern.is_linear and design.n_columns > 2
        recipes = [_LINEAR] if lacks_terms or is_linear else []
        if pattern:
            recipes.append(_COLD if pattern.gain > _FAINT_GAIN else _COLD._replace(steps=1))
        return recipes

    def _judge(self, index: int, starts: Sequence[LastLayerFit]) -> tuple[_Fold, Floats]:
        """One fold, and its likelihoods under the identity, a temperature and each last layer."""
        others = self.dealt.take(self.dealt.folds != index)
        line, data = self._with_own_line(others.data)
        rows = prepare_rows(others._replace(data=data), self.design)
        fold = _Fold(self.dealt.data.take(self.dealt.folds == index), line, rows)
        assert rows.temperature
        scale = chain(line, ScalePosterior.of(rows.temperature, self.seed))
        found = [
            self._held_out(fold, self._with_softmax(self._unchanged).draws(1)),
            self._held_out(fold, self._with_softmax(scale).draws(_HELD_OUT_DRAWS)),
        ]
        if starts:
            fits = fit_last_layers(rows, self.design, starts)
            posteriors = [last_layer_posterior(fit, self.design, self.seed) for fit in fits]
            found.append(self._held_out_by_networks(fold, posteriors))
            fold = fold._replace(tight=fits[0])
        return fold, np.vstack(found)

    def _with_own_line(self, data: CalibrationSet) -> tuple[Map, CalibrationSet]:
        """A line that moved the scores has seen all the labels, so each fit finds its own."""
        is_moved = self.to_given and self.design.n_columns == 2 and not self.design.keeps_order
        line = platt_line(data) if is_moved else None
        if line is None or (self.design.is_monotone and line.slope <= 0):
            return chain(), data
        return line, data._replace(logits=line.apply(np, data.logits))

    @property
    def _unchanged(self) -> Map:
        return chain(self.to_given or chain(), Unchanged())

    def temperature_alone(self) -> Candidate:
        line, data = self._with_own_line(self.all_rows or self.dealt.data)
        counts = None
        if self.design.shortlist is not None:
            values, counts = np.hsplit(data.logits, 2)
            data = data._replace(logits=values)
        scale = ScalePosterior.of(fit_temperature(data, counts=counts), self.seed)
        return Candidate("temperature", np.zeros(0), [chain(line, scale, Softmax())], _LEAST_COUNT)

    def _last_layers(
        self, whole: TrainingRows, fits: Sequence[LastLayerFit], likelihoods: Sequence[Floats]
    ) -> Iterator[Candidate]:
        if not self.design.prior:
            return
        # On rows with few errors the loose prior's draws stray, which held-out rows hardly show.
        # A free curve wins a nat or two by chance, so two classes get larger pseudo-counts.
        tight_count, loose_count = (3.0, 2.25) if self.design.prior.shape.is_curve else (1.0, 1.5)
        counts = tight_count, _LEAST_COUNT + loose_count * whole.data_share
        for fit, of_label, count in zip(fits, likelihoods, counts, strict=True):
            curve = np.array(fit.log_evidences) / (self.all_rows or self.dealt.data).total_weight
            posterior = last_layer_posterior(fit, self.design, self.seed)
            yield Candidate("last_layer", of_label, [posterior], count, curve)

    def _networks(self, whole: TrainingRows, folds: Sequence[_Fold], recipe: _Recipe) -> Candidate:
        design = self.design
        if design.prior and recipe is _LINEAR:
            # The discriminant costs no KL, so it would crowd out a better matrix.
            design = design._replace(prior=design.prior.without_discriminant())
        max_iter, jobs = recipe.steps * default_settings(whole, design).max_iter, []
        for index, (_, _, own, fit) in enumerate(folds):
            settings = default_settings(own, design)._replace(max_iter=max_iter, **recipe.settings)
            # Started at its optimum, the last layer would keep what the other parts learn better.
            start = fit and fit._replace(mean=0 * fit.mean)
            jobs.append(Job(own, start, settings, (self.seed + 1 + index) % 2**32))
        networks, curves = zip(*train_networks(jobs, design, self.params), strict=True)
        steps = [
            partial(self._held_out_by_networks, fold, [network])
            for fold, network in zip(folds, networks, strict=True)
        ]
        [likelihoods] = self._joined(map_blocks(call, steps))
        return Candidate(
            "network", likelihoods, networks, 1.0, np.mean(curves, 0), jobs[0].settings
        )

    def _with_softmax(self, logits: Map) -> Map:
        """From a posterior of logits to one of probabilities, on the rows that were dealt."""
        return chain(logits, Softmax()) if self.design.shortlist is None else OnShortLists(logits)

    def _held_out_by_networks(self, fold: _Fold, networks: Sequence[NetworkPosterior]) -> Floats:
        each = Allotted(tuple(networks), (_HELD_OUT_DRAWS,) * len(networks))
        if self.design.shortlist is None:
            source = chain(fold.line, fold.others.source(each, self.design))
        else:
            source = chain(fold.others.features, each)
        return self._held_out(fold, in_single(source).draws(sum(each.counts)), len(networks))

    def _held_out(self, fold: _Fold, drawn: Map, n_fits: int = 1) -> Floats:
        """The likelihoods, of shape (fits, rows), from the draws of each fit in turn."""
        found = []
        for rows in row_blocks(len(fold.held_out.labels), self.design.n_columns, _HELD_OUT_SCORES):
            logits, labels, *_ = fold.held_out.take(rows)
            at_label = np.arange(len(labels)), labels
            proba = drawn.apply(np, logits.astype(np.float64))[:, *at_label]
            if self.design.shortlist is not None:  # The classes of a bin share its probability.
                proba /= logits[:, self.design.n_columns :][at_label].clip(1)
            found.append(proba.reshape(n_fits, -1, len(labels)).mean(axis=1, dtype=np.float64))
        return np.hstack(found)

    def _joined(self, by_fold: Iterable[Floats]) -> Floats:
        """Each fold's likelihoods, in the order of the rows."""
        order = np.argsort(self.dealt.folds, kind="stable")
        return np.hstack(list(by_fold))[:, np.argsort(order)]
