"""The trial of a fitted calibrator on new rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from calib_bnn._core import CalibrationSet
from calib_bnn._core.evidence import tempered
from calib_bnn._core.reading import ScoreReader
from calib_bnn._evaluation.predictions import observe
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.labels import encode_labels, headers_of, read_groups, read_labels
from calib_bnn._inputs.multilabel import read_label_matrix
from calib_bnn._inputs.observations import Observations, Rows, label_rows
from calib_bnn._inputs.weights import judge_counts, read_weights, split_by_class
from calib_bnn.meta import MultilabelCalibrator
from calib_bnn.meta._label_evidence import count_evidence, mean_evidence
from calib_bnn.report._covariates import split_columns
from calib_bnn.report._held_out import HeldOut, count_rows, with_exact_zeros
from calib_bnn.report._own_rows import refuse_own_rows


class ShippedTrial:
    """It answers as a ``HeldOutTrial`` does, but fits nothing."""

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None,
        groups: ArrayLike | None,
        calibrator: Any,
        weight_type: str,
    ) -> None:
        after = calibrator.predict_proba(X)
        labels: Any
        counts = read_weights(weights, len(after))
        with already_judged():
            if isinstance(calibrator, MultilabelCalibrator):
                scores, labels = calibrator._read_scores(X), _label_matrix(y, calibrator, after)
                classes = getattr(calibrator, "label_names_", calibrator.classes_)
                logits = _as_given(calibrator._reader).logits(scores)
                before, compared = expit(logits), label_rows(scores, labels)
                counts = counts * ~np.isnan(labels).all(axis=1)
            else:
                scores, classes = split_columns(calibrator, X)[0], calibrator.classes_
                labels = encode_labels(read_labels(y, len(scores)), classes)
                logits = _as_given(calibrator._reader).logits(scores)
                before, compared = (
                    softmax(logits.astype(np.float64), axis=1),
                    Rows(logits, labels, [after]),
                )
        if not counts.any():
            raise ValueError("Every label in y is NaN or has no weight. Pass some that are known.")
        refuse_own_rows(calibrator, scores, labels, counts)
        if weight_type == "counts":
            judge_counts(counts, scores)
        codes = None if groups is None else read_groups(groups, len(counts))
        self._given = HeldOut(
            labels, counts, with_exact_zeros(before), after, classes, weight_type, codes
        )
        with already_judged():
            self._seen = seen = observe(compared, counts, weight_type, codes)
        self.weights, self.input_type = counts, calibrator.input_type_
        self.weight_type, self.n_rows = seen.weight_type, count_rows(counts, weight_type)
        self.n_observations = _count_observations(logits[seen.rows], labels[seen.rows], seen)

    def held_out(self, verbose: bool) -> HeldOut:
        seen, weight_type = self._seen, "sampling" if self._seen.is_sampled else "counts"
        rows = self._given.take(seen.rows)
        return rows._replace(weights=seen.weights, weight_type=weight_type, groups=seen.groups)

    def in_given_order(self, rows: HeldOut) -> HeldOut:
        return self._given

    def rivals(self, verbose: bool) -> Iterator[tuple[str, Floats]]:
        return iter(())


def _count_observations(logits: Floats, labels: Any, seen: Observations) -> float:
    """As a fit would."""
    if labels.ndim == 2:
        return mean_evidence(count_evidence(logits, labels, seen), labels, seen)
    counts = (
        split_by_class(seen.weights, labels, logits.shape[1])[0]
        if seen.is_sampled
        else seen.weights
    )
    return tempered(CalibrationSet(logits, labels, counts, seen.groups)).total_weight


def _as_given(reader: ScoreReader) -> ScoreReader:
    """Without the line and the floors that the fit learned."""
    plain = ScoreReader("logits")
    learned = "least_probability", "floor_gap", "slope", "offsets"
    return reader.replace(**{name: getattr(plain, name) for name in learned})


def _label_matrix(y: Any, calibrator: MultilabelCalibrator, proba: Floats) -> Floats:
    given, fitted = list(map(str, headers_of(y))), list(getattr(calibrator, "label_names_", ()))
    labels = read_label_matrix(y, proba.shape)
    is_reordered = fitted and sorted(given) == sorted(fitted) and given != fitted
    return labels[:, list(map(given.index, fitted))] if is_reordered else labels
