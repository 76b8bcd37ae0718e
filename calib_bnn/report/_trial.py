"""Each row's probabilities from a calibrator that was fitted without it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, softmax
from sklearn.base import clone

from calib_bnn._core import CalibrationSet
from calib_bnn._core.evidence import tempered
from calib_bnn._core.fitted import Fitted, describe_method, read_without_fitting
from calib_bnn._core.folds import adopt, deal_folds
from calib_bnn._core.multilabel_evidence import effective_cells, mean_effective_rows
from calib_bnn._core.reading import LEAST_NORMAL, ScoreReader
from calib_bnn._evaluation.predictions import observe
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Floats, preview
from calib_bnn._inputs.labels import encode_labels, headers_of, read_groups, read_labels
from calib_bnn._inputs.multilabel import read_label_matrix, read_score_matrix, without_unlabelled
from calib_bnn._inputs.observations import Observations, Rows, find_observations, label_rows
from calib_bnn._inputs.scores import of_other_class
from calib_bnn._inputs.weights import judge_counts, read_weights, split_by_class
from calib_bnn.meta import MultilabelCalibrator
from calib_bnn.report._held_out import N_FOLDS, HeldOut
from calib_bnn.report._methods import predict_classes, predict_labels, rivals_of
from calib_bnn.report._own_rows import refuse_own_rows


class Trial:
    """Reads the rows as ``calibrator`` would, and holds them out from it.

    With ``refit`` they are dealt into folds, for clones of it and of its rivals. Otherwise it has
    been fitted to other rows already.

    Attributes
    ----------
    given : HeldOut
        The rows as the user gave them. With ``refit``, ``after`` is not yet calibrated.
    """

    def __init__(
        self,
        calibrator: Any,
        X: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None,
        groups: ArrayLike | None,
        *,
        refit: bool,
        weight_type: str,
        pos_label: Any,
        seed: int,
    ) -> None:
        is_matrix, seen = isinstance(calibrator, MultilabelCalibrator), None
        if refit:
            # The whole set is judged once, as the calibrator would judge it, and the folds are not.
            calibrator = clone(calibrator).set_params(weight_type=weight_type)
            if is_matrix:
                fitted = Fitted(adopt(calibrator, seed).fit(X, y, weights, groups))
            else:
                fitted, seen = read_without_fitting(calibrator, X, y, weights, groups)
                y = np.ravel(y) if np.ndim(y) > 1 else y  # One warning of its shape is enough.
        else:
            fitted, after = Fitted(calibrator), calibrator.predict_proba(X)
        self._calibrator, self._refit, self._seed = calibrator, refit, seed
        self.input_type: str = fitted.calibrator.input_type_

        scores, covariates, labels, self.classes = _read(fitted, X, y)
        if is_matrix and refit:
            self.classes = np.fromiter(headers_of(y) or headers_of(X) or self.classes, object)
        counts = read_weights(weights, len(scores))
        if is_matrix:
            counts = without_unlabelled(counts, labels)
        codes = None if groups is None else read_groups(groups, len(counts))
        logits, before = _uncalibrated(fitted.reader, scores, is_matrix)

        if refit:
            scores, after = _in_class_order(fitted, scores), before
            seen = seen or find_observations(label_rows(scores, labels), counts, weight_type, codes)
            self._tested = self._deal(fitted, scores, covariates, labels, seen)
            self.n_observations: float = fitted.calibrator.n_observations_
        else:
            refuse_own_rows(fitted, scores, labels, counts)
            if weight_type == "counts":
                judge_counts(counts, scores)
            compared = label_rows(scores, labels) if is_matrix else Rows(logits, labels, [after])
            with already_judged():
                self._tested = seen = observe(compared, counts, weight_type, codes)
            self.n_observations = _count_observations(logits[seen.rows], labels[seen.rows], seen)
        self.weight_type, self._tested_type = seen.weight_type, seen.inner_weight_type
        given = HeldOut(labels, counts, before, after, self.classes, weight_type, codes)
        self.is_turned = _is_first_class(pos_label, given)
        self.given = given.turned() if self.is_turned else given

    def held_out(self, verbose: bool) -> HeldOut:
        """The rows without their copies. One that counts several times may be in several folds."""
        tested, weight_type = self._tested, self._tested_type
        rows = self.given.take(tested.rows)
        rows = rows._replace(weights=tested.weights, weight_type=weight_type, groups=tested.groups)
        if not self._refit:
            return rows
        return rows._replace(after=self._predict(self._calibrator, verbose))

    def in_given_order(self, held_out: HeldOut) -> HeldOut:
        """A row that is in several folds gets their mean."""
        if not self._refit:
            return self.given
        tested, after = np.asarray(self._tested.rows), self.given.after.copy()
        shares = held_out.weights / np.bincount(tested, held_out.weights)[tested]
        after[tested] = 0.0
        np.add.at(after, tested, shares[:, None] * held_out.after)
        return self.given._replace(after=after[self._first_equal].clip(max=1))

    def rivals(self, verbose: bool) -> Iterator[tuple[str, Floats]]:
        """The predictions of the other methods on the same folds, by name."""
        for rival in rivals_of(self._calibrator, self.n_observations, len(self.classes)):
            yield describe_method(rival), self._predict(rival, verbose)

    def _deal(
        self, fitted: Fitted, scores: Floats, covariates: Floats, labels: Any, seen: Observations
    ) -> Observations:
        """Make the folds, and return their test rows, one fold after another."""
        if labels.ndim == 2:  # Each combination of labels is dealt as if it were a class.
            _, first, codes = np.unique(
                np.nan_to_num(labels, nan=-1), axis=0, return_index=True, return_inverse=True
            )
            self._on_fold, labels = partial(predict_labels, labels[first]), codes.ravel()
        else:
            self._on_fold = partial(predict_classes, [each.kind for each in fitted.covariates])
        table = np.hstack([scores, covariates]) if covariates.size else scores
        observed = table[seen.rows], labels[seen.rows], seen.weights, seen.groups, seen.is_sampled
        self._folds = data, folds = deal_folds(CalibrationSet(*observed), N_FOLDS, self._seed)
        if len(folds) < N_FOLDS:
            raise ValueError(
                f"A report needs at least {N_FOLDS} {'rows' if seen.groups is None else 'groups'}, "
                f"so that some can be held out; got {len(folds)}. A few hundred make a verdict "
                "worth having."
            )
        # Dealing has merged and shuffled the rows, so they are found again by their values.
        keys = CalibrationSet(table, labels, np.ones(len(labels))).keys()
        distinct, first, places = np.unique(keys, return_index=True, return_inverse=True)
        self._first_equal = first[places]
        origins = first[np.searchsorted(distinct, data._replace(groups=None).keys())]
        tested = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
        weights = np.concatenate([fold.test[fold.test > 0] for fold in folds])
        groups = None if data.groups is None else data.groups[tested]
        return Observations(origins[tested], weights, groups, seen.weight_type)

    def _predict(self, template: Any, verbose: bool) -> Floats:
        reading = {"input_type": self.input_type, "classes": np.arange(len(self.classes))}
        calibrator = adopt(template, self._seed, **reading)
        title = describe_method(template)
        [parts] = self._folds.run(self._on_fold, [calibrator], 1, verbose, title)
        proba = np.concatenate(parts)[:, :: -1 if self.is_turned else 1]
        if self.given.is_matrix:  # A label that got no calibrator stays as it is.
            return np.where(np.isnan(proba), self.given.before[self._tested.rows], proba)
        return proba


def _read(fitted: Fitted, X: Any, y: Any) -> tuple[NDArray[Any], NDArray[Any], Any, NDArray[Any]]:
    """The scores, the covariates, the labels as ``HeldOut`` has them, and their names."""
    classes = fitted.calibrator.classes_
    if not isinstance(fitted.calibrator, MultilabelCalibrator):
        with already_judged():
            scores, covariates = fitted.split(X)
        return scores, covariates, encode_labels(read_labels(y, len(scores)), classes), classes
    scores, names = read_score_matrix(X), getattr(fitted.calibrator, "label_names_", classes)
    labels, headers = read_label_matrix(y, scores.shape), list(map(str, headers_of(y)))
    if headers != list(names) and Counter(headers) == Counter(names):
        labels = labels[:, list(map(headers.index, names))]
    return scores, scores[:, :0], labels, names


def _uncalibrated(reader: ScoreReader, scores: Floats, is_matrix: bool) -> tuple[Floats, Floats]:
    """Logits and probabilities, without the line and the floors that the reader has learned."""
    plain, learned = ScoreReader("logits"), ("least_probability", "floor_gap", "slope", "offsets")
    logits = reader.replace(**{name: getattr(plain, name) for name in learned}).logits(scores)
    proba = expit(logits) if is_matrix else softmax(logits.astype(np.float64), axis=1)
    # On its way through logits a 0 has become the least float, which would decide any slope.
    return logits, np.where(proba < 2 * LEAST_NORMAL, 0.0, proba)


def _in_class_order(fitted: Fitted, scores: NDArray[Any]) -> NDArray[Any]:
    """They keep their kind, since some maps treat probabilities and logits differently."""
    reader: Any = fitted.reader
    if isinstance(fitted.calibrator, MultilabelCalibrator):
        return reader.by_label(np, scores)
    if reader.column_order is None:
        return scores
    if scores.shape[1] == 1:
        return of_other_class(scores, fitted.calibrator.input_type_)
    return scores[:, reader.column_order]


def _count_observations(logits: Floats, labels: Any, seen: Observations) -> float:
    """As a fit would."""
    if labels.ndim == 2:
        return mean_effective_rows(effective_cells(logits, labels, seen), labels, seen)
    counts = seen.weights
    if seen.is_sampled:
        counts = split_by_class(counts, labels, logits.shape[1])[0]
    return tempered(CalibrationSet(logits, labels, counts, seen.groups)).total_weight


def _is_first_class(pos_label: Any, rows: HeldOut) -> bool:
    if pos_label is None:
        return False
    spellings = zip(rows.classes.tolist(), map(format, rows.classes), strict=True)
    is_event = [pos_label in pair for pair in spellings]
    if not rows.is_binary or True not in is_event:
        raise ValueError(
            f"The event (pos_label, or --event) must be one of two classes, but it is "
            f"{pos_label!r} and they are {preview(rows.classes)}."
        )
    return is_event[0]
