"""Each row's probabilities from calibrators that were fitted without it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from tqdm.auto import tqdm

from calib_bnn._core.estimator import CalibrationSet, Calibrator
from calib_bnn._core.search import deal_folds, fit_clone, reweigh
from calib_bnn._inputs.labels import encode_labels, read_labels
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn._inputs.weights import read_weights
from calib_bnn.meta._candidates import default_candidates
from calib_bnn.scaling import IdentityCalibrator

N_FOLDS = 5


class HeldOut(NamedTuple):
    """The rows in the order of the folds. A row that counts several times may be in several."""

    labels: Ints  # column indices
    weights: Floats
    before: Floats
    after: Floats
    classes: NDArray[Any]


class CrossFitter:
    """Reads the scores as ``calibrator`` would, and runs every method on the same folds."""

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None,
        calibrator: Calibrator,
        seed: int,
    ) -> None:
        self._calibrator, self._seed = calibrator, seed
        reading = {"input_type": calibrator.input_type, "classes": calibrator.classes}
        self.baseline = IdentityCalibrator().set_params(**reading).fit(X, y, weights)
        scores = self.baseline._read_scores(X, reset=False)
        order = self.baseline._reader.column_order
        # The scores stay as given, since some maps treat probabilities and logits differently.
        rows = CalibrationSet(
            scores if order is None else scores[:, order],
            encode_labels(
                read_labels(np.ravel(y) if np.ndim(y) > 1 else y), self.baseline.classes_
            ),
            read_weights(weights, len(scores)),
        )
        self._data, self._folds = deal_folds(reweigh(rows, rows.weights), N_FOLDS, seed)
        if len(self._folds) < N_FOLDS:
            raise ValueError(
                f"A report needs at least {N_FOLDS} rows, so that some can be held out; got "
                f"{len(self._folds)}. A few hundred make a verdict worth having."
            )

    def held_out(self, verbose: bool) -> HeldOut:
        return HeldOut(
            np.concatenate([self._data.labels[fold.test > 0] for fold in self._folds]),
            np.concatenate([fold.test[fold.test > 0] for fold in self._folds]),
            self._predict(IdentityCalibrator(), verbose=False),
            self._predict(self._calibrator, verbose),
            self.baseline.classes_,
        )

    def rivals(self, verbose: bool) -> Iterator[tuple[str, Floats]]:
        """The predictions of the other methods on ``AutoCalibrator``'s list."""
        keeps_order = getattr(self._calibrator, "preserve_accuracy", False)
        n_rows, n_classes = self._data.total_weight, len(self.baseline.classes_)
        for rival in default_candidates(n_rows, n_classes, keeps_order):
            if type(rival) not in (IdentityCalibrator, type(self._calibrator)):
                if keeps_order and hasattr(rival, "preserve_accuracy"):
                    rival.set_params(preserve_accuracy=True)
                yield type(rival).__name__, self._predict(rival, verbose)

    def _predict(self, template: Calibrator, verbose: bool) -> Floats:
        calibrator = clone(template).set_params(
            input_type=self.baseline.input_type_, classes=np.arange(len(self.baseline.classes_))
        )
        if getattr(calibrator, "random_state", 0) is None:
            calibrator.set_params(random_state=self._seed)
        parts = []
        for fold in tqdm(self._folds, type(template).__name__, leave=False, disable=not verbose):
            fitted = fit_clone(calibrator, reweigh(self._data, fold.train))
            parts.append(fitted.predict_proba(self._data.logits[fold.test > 0]))
        return np.concatenate(parts)
