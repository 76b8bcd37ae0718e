"""The held-out trial of a label matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._core import CalibrationSet, Calibrator
from calib_bnn._core.folds import adopt, fit_and_predict
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.labels import headers_of
from calib_bnn._inputs.multilabel import read_label_matrix, read_score_matrix
from calib_bnn._inputs.observations import Rows, label_rows
from calib_bnn._inputs.weights import read_weights
from calib_bnn.meta import MultilabelCalibrator
from calib_bnn.nonparametric import IsotonicCalibrator
from calib_bnn.report._held_out import HeldOutTrial, describe_method
from calib_bnn.scaling import IdentityCalibrator, PlattScaling


def as_multilabel(calibrator: Calibrator | None, y: ArrayLike) -> MultilabelCalibrator:
    """For a label matrix that came without a calibrator to say that it is one."""
    labels = read_label_matrix(y)
    labelled = labels[~np.isnan(labels).all(axis=1)]
    if len(labelled) and np.all(labelled.sum(axis=1) == 1):
        raise ValueError(
            "Each row of y has one 1, so these could be one-hot classes or separate labels. For "
            "classes pass y.argmax(axis=1); for labels pass calibrator=MultilabelCalibrator()."
        )
    return MultilabelCalibrator(calibrator)


class LabelTrial(HeldOutTrial):
    """The folds are dealt as if each combination of labels were a class."""

    def _read(
        self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None, groups: ArrayLike | None
    ) -> tuple[CalibrationSet, Rows]:
        # The whole set is judged once, as the calibrator would judge it, and the folds are not.
        whole = adopt(self._calibrator, self._seed).fit(X, y, weights, groups)
        self.input_type, self.n_observations = whole.input_type_, whole.n_observations_
        scores = whole._reader.by_label(np, read_score_matrix(X))
        labels = read_label_matrix(y, scores.shape)
        names = headers_of(y) or headers_of(X) or range(labels.shape[1])
        self.classes = np.fromiter(names, dtype=object)
        _, first, codes = np.unique(
            np.nan_to_num(labels, nan=-1), axis=0, return_index=True, return_inverse=True
        )
        self._combinations = labels[first]
        is_labelled = ~np.isnan(labels).all(axis=1)
        counts = read_weights(weights, len(scores)) * is_labelled
        return CalibrationSet(scores, codes.ravel(), counts), label_rows(scores, labels)

    def _labels(self, codes: Ints) -> Floats:
        return self._combinations[codes]

    def _on_fold(self, calibrator: Any, train: CalibrationSet, test: CalibrationSet) -> Floats:
        labels: Any = self._labels(train.labels)
        if isinstance(calibrator, MultilabelCalibrator) and calibrator.calibrator is None:
            return fit_and_predict(calibrator, train._replace(labels=labels), test)
        # A label that no training row knows has no calibrator of its own, and stays as it is.
        proba, seen = self._as_given(test.logits), ~np.isnan(labels).all(axis=0)
        if isinstance(calibrator, MultilabelCalibrator):
            train = train._replace(logits=train.logits[:, seen], labels=labels[:, seen])
            test = test._replace(logits=test.logits[:, seen])
            proba[:, seen] = fit_and_predict(calibrator, train, test)
        return proba

    def _as_given(self, scores: Floats) -> Floats:
        cells = scores.reshape(-1, 1)
        identity = IdentityCalibrator(input_type=self.input_type).fit(cells, np.zeros(len(cells)))
        return identity.predict_proba(cells)[:, 1].reshape(scores.shape)

    def _rivals(self) -> Iterator[Any]:
        for each in (None, PlattScaling(), IsotonicCalibrator()):
            rival = MultilabelCalibrator(each)
            if describe_method(rival) != describe_method(self._calibrator):
                yield rival
