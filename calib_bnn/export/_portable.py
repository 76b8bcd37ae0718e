"""What every export starts from: the whole map, with its draws made and its ties secured."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from calib_bnn._core.curves import Steps
from calib_bnn._core.estimator import Calibrator
from calib_bnn._core.fitted import Fitted
from calib_bnn._core.maps import Map, Opaque, chain
from calib_bnn._core.reading import ScoreReader
from calib_bnn._inputs.arrays import Array, Namespace
from calib_bnn._inputs.dense import check_dense_shape
from calib_bnn._records.record import transform
from calib_bnn._records.state import is_ours
from calib_bnn.export._precision import too_fine_for_float32
from calib_bnn.export._validity import BadCodes, BadScores, Checked
from calib_bnn.meta import CalibratedClassifier, DenseCalibrator, MultilabelCalibrator

# Libraries round a logarithm differently, and onnxruntime does so even within one row. This is well
# above that, relative to 1 plus the logarithm, and far below the spacing of float32 scores.
_LOG_ROUNDING = 2.0**-46


def portable_map(calibrator: Any) -> Map:
    _check_exportable(calibrator)
    if isinstance(calibrator, DenseCalibrator):
        inner = portable_map(calibrator.calibrator_)
        return _EachLabel((inner,)) if is_lone(calibrator) else inner
    return Checked(_unchecked_map(calibrator), _checks(Fitted(calibrator)))


def _checks(fitted: Fitted) -> tuple[Map, ...]:
    one_class_a_row = not isinstance(fitted.calibrator, MultilabelCalibrator)
    scores = BadScores.of(fitted.reader, fitted.columns.scores, one_class_a_row=one_class_a_row)
    counts = {c.position: len(c.categories) for c in fitted.covariates if c.kind == "category"}
    if not counts:
        return (scores,)
    return scores, BadCodes(np.array(list(counts)), np.array(list(counts.values()), np.float64))


def _unchecked_map(calibrator: Any) -> Map:
    _check_exportable(calibrator)
    fitted = Fitted(calibrator)
    reader: Any = fitted.reader
    if isinstance(calibrator, MultilabelCalibrator):
        if members := tuple(map(_unchecked_map, calibrator.calibrators_)):
            return _EachLabel(members, reader.label_columns)
        return chain(reader, fitted.map().prepared())
    prepared = transform(fitted.map().prepared(), Opaque, _refuse_member)
    if reader.input_type == "logits":
        return fitted.columns.before(prepared)
    if len(calibrator.classes_) == 2:
        width = calibrator.n_features_in_
        prepared = transform(prepared, Steps, lambda steps: _clear_of_ties(steps, reader, width))
    return fitted.columns.before(prepared, _TieTopLogits())


def is_lone(dense: DenseCalibrator) -> bool:
    """Whether one score stands for two classes, and is answered by one probability."""
    return dense.n_scores_ == 1 and dense.calibrator_.input_type_ != "top_k"


class Layout(NamedTuple):
    """The scores that an export takes. Without a rank, the classes are on the last axis."""

    width: int
    rank: int | None = None
    class_axis: int = -1
    need_float64: tuple[str, ...] = ()  # the names of such covariates


def layout_of(calibrator: Any) -> Layout:
    if isinstance(calibrator, DenseCalibrator):
        inner = layout_of(calibrator.calibrator_)
        return inner._replace(rank=calibrator.rank_, class_axis=calibrator.class_axis_)
    covariates = (fitted := Fitted(calibrator)).covariates
    too_fine = too_fine_for_float32(covariates, fitted.map()) if covariates else ()
    return Layout(calibrator.n_features_in_, need_float64=too_fine)


def on_rows(
    xp: Namespace, function: Callable[[Array], Array], scores: Array, layout: Layout
) -> Array:
    """Apply a function of (n, width) along the class axis. A vector is one row, or one column."""
    shape, (width, rank, axis, _) = tuple(scores.shape), layout
    if rank is not None:
        check_dense_shape("The input", shape, rank, axis, width)
        moved = on_rows(xp, function, xp.moveaxis(scores, axis, -1), Layout(width))
        return xp.moveaxis(moved, -1, axis)
    if width == 1 and len(shape) <= 1:
        shape = (*shape, 1)
    if shape[-1:] != (width,):
        raise ValueError(
            f"The scores have shape {shape}, but fit saw {width} column{'s' * (width > 1)}. "
            f"Pass an array of shape (n, {width})."
        )
    proba = function(xp.reshape(scores, (-1, width)))
    return xp.reshape(proba, (*shape[:-1], proba.shape[1]))


class _EachLabel(Map):
    members: tuple[Map, ...]
    columns: Any = None  # of each label's score, where they stand in another order

    def apply(self, xp: Namespace, scores: Array) -> Array:
        scores = scores if self.columns is None else xp.take(scores, self.columns, axis=1)
        pairs = (member.apply(xp, scores[:, i : i + 1]) for i, member in enumerate(self.members))
        return xp.concat([pair[:, 1:] for pair in pairs], axis=1)


class _TieTopLogits(Map):
    """Equal probabilities must tie for the top label, as they do in NumPy."""

    def apply(self, xp: Namespace, logits: Array) -> Array:
        top = xp.max(logits, axis=1, keepdims=True)
        return xp.where(top - logits < _LOG_ROUNDING * (1 + xp.abs(top)), top, logits)


def _clear_of_ties(steps: Steps, reader: ScoreReader, width: int) -> Steps:
    """Move each edge just off any probability that lies on it, to the side where NumPy has it.

    Such a score is a calibration score, which belongs below, or else lies midway between two.
    """
    edges = steps.edges[1:-1]
    rounding = _LOG_ROUNDING * (1 + np.abs(edges))
    first, second = (reader.certainty * expit([-edges, edges])).astype(np.float32).astype(float)
    is_above = np.zeros(len(edges), dtype=bool)
    # The first class's score is the rest of the second's, or was rounded for itself.
    for rest in (reader.certainty - second, first)[:width]:
        logits = reader.replace(column_order=None, slope=1.0, is_logarithm=False).apply(
            np, np.column_stack([rest, second])
        )
        margins = logits[:, 1] - logits[:, 0]
        is_above |= (edges < margins) & (margins < edges + 2 * rounding)
    moved = edges + np.where(is_above, -rounding, rounding)
    return steps.replace(edges=np.concatenate([[-np.inf], np.sort(moved), [np.inf]]))


def _check_exportable(estimator: Any) -> None:
    name = type(estimator).__name__
    if isinstance(estimator, Calibrator | DenseCalibrator | MultilabelCalibrator):
        if not estimator.__sklearn_is_fitted__():
            raise NotFittedError(f"This {name} is not fitted yet. Call fit, and export the result.")
        if not is_ours(type(estimator).predict_proba):
            raise TypeError(
                f"Cannot export {name}: an export would ignore its own predict_proba. Export the "
                "calibrator that it derives from, and repeat your changes where you serve it."
            )
        return
    if isinstance(estimator, CalibratedClassifier):
        remedy = (
            "it holds your classifier. Export the calibrator inside it, model.calibrators_[0], and "
            "feed that the scores of model.estimators_[0]; with ensemble=True, export each pair "
            "and average them"
        )
    elif isinstance(estimator, Pipeline):
        remedy = "it holds your own steps. Export the calibrator at its end, pipeline[-1]"
    elif hasattr(estimator, "predict_distribution"):
        remedy = "only calibrators of classifiers are exported. Use calib_bnn.save or joblib.dump"
    elif hasattr(estimator, "best_estimator_"):
        remedy = "it is a search. Export the calibrator that it chose, search.best_estimator_"
    elif isinstance(estimator, BaseEstimator):
        remedy = "it is no calibrator of scores. Export one that was fitted on this model's scores"
    else:
        remedy = (
            "the first argument must be a fitted calibrator. For a file, pass calib_bnn.load(path)"
        )
    raise TypeError(f"Cannot export {name}: {remedy}.")


def _refuse_member(member: Opaque) -> Map:
    raise TypeError(
        f"Cannot export AutoCalibrator: its blend holds your {type(member.estimator).__name__}. "
        "Fit it with calib_bnn's calibrators alone as candidates, and export that."
    )
