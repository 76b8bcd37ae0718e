"""What the Displays take: a classifier, a chosen class, and a calibrator's two sides."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core import Calibrator
from calib_bnn._core.fitted import Fitted
from calib_bnn._drawing.models import named_estimators
from calib_bnn._evaluation.predictions import Events, Predictions, Probabilities, read_probabilities
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.labels import class_column


class FromClassifierMixin:
    """``from_estimator`` for a Display that judges probabilities against labels."""

    from_predictions: ClassVar[Any]

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: ArrayLike, *, name: str | None = None, **options: Any
    ) -> Self:
        """Plot a fitted classifier or calibrator, or a dict of them by name.

        The options are those of :meth:`from_predictions`.
        """
        models = named_estimators(estimator, name)
        probas = {key: model.predict_proba(X) for key, model in models.items()}
        classes, *others = (model.classes_ for model in models.values())
        if not all(np.array_equal(other, classes) for other in others):
            raise ValueError("The estimators have different classes_. Plot them in separate calls.")
        return cls.from_predictions(y, probas, labels=classes, **options)


def decision_events(predictions: Predictions, class_label: Any, plot: str) -> Events:
    classes = predictions.classes
    if class_label is None and len(classes) > 2:
        raise ValueError(
            f"A {plot} is for a yes-or-no decision, but there are {len(classes)} classes. Choose "
            "one with class_label."
        )
    column = 1 if class_label is None else class_column(classes, class_label)
    return predictions.class_events(column)


def read_both_sides(
    before: ArrayLike, after: ArrayLike, labels: ArrayLike | None
) -> tuple[Probabilities, Probabilities, NDArray[Any]]:
    """Probabilities before and after calibration, and their classes."""
    first, second = read_probabilities(before, "before"), read_probabilities(after, "after")
    shapes = [(len(proba), proba.n_classes) for proba in (first, second)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"before has shape {shapes[0]} and after {shapes[1]}. Pass the probabilities of the "
            "same rows and classes."
        )
    return first, second, first.classes(labels)


def check_calibrator(calibrator: Any) -> None:
    if not isinstance(calibrator, Calibrator):
        raise TypeError(
            f"This plot needs a calibrator of scores, but got {type(calibrator).__name__}. "
            "Pass the calibrator inside it, or use from_predictions(before, after)."
        )
    check_is_fitted(calibrator)


def uncalibrated(calibrator: Calibrator, X: ArrayLike) -> Floats:
    """The probabilities that the scores stand for, as the calibrator reads them."""
    fitted = Fitted(calibrator)
    logits = fitted.reader.replace(slope=1.0, offsets=None).logits(fitted.read(X))
    return softmax(logits.astype(np.float64), axis=1)


def probe(calibrator: Calibrator, proba: Floats) -> tuple[Calibrator, Floats]:
    """A copy that needs no column names, and ``proba`` as scores of the form seen in ``fit``."""
    reader = Fitted(calibrator).reader
    if calibrator.input_type_ == "top_k":
        raise ValueError(
            "This plot runs over all probabilities, but top-k scores must fall from left to right. "
            "Use from_predictions(before, after)."
        )
    is_logit = reader.input_type == "logits"
    scores = np.log(proba) if is_logit or reader.is_logarithm else proba * reader.certainty
    if reader.column_order is not None:
        scores = scores[:, np.argsort(reader.column_order)]
    if calibrator.n_features_in_ == 1:
        scores = scores[:, 1] - scores[:, 0] if is_logit else scores[:, 1]
    return Fitted(calibrator).for_any_scores(float(scores.min()), float(scores.max())), scores
