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
from calib_bnn._core.maps import Map, Opaque, chain
from calib_bnn._core.reading import ScoreReader
from calib_bnn._core.record import parts_of, transform
from calib_bnn._core.state import is_ours
from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Array, Namespace
from calib_bnn._inputs.dense import check_dense_shape
from calib_bnn.bnn._segments import Levels, Smooth
from calib_bnn.meta import CalibratedClassifier, DenseCalibrator, MultilabelCalibrator
from calib_bnn.regression._base import DistributionRegressor

# Libraries round a logarithm differently, and onnxruntime does so even within one row. This is well
# above that, relative to 1 plus the logarithm, and far below the spacing of float32 scores.
_LOG_ROUNDING = 2.0**-46


def portable_map(calibrator: Any) -> Map:
    _check_exportable(calibrator)
    if isinstance(calibrator, DenseCalibrator):
        inner = portable_map(calibrator.calibrator_)
        return _EachLabel((inner,)) if calibrator._is_lone() else inner
    if isinstance(calibrator, MultilabelCalibrator):
        if calibrator.calibrators_:
            return _EachLabel(tuple(map(portable_map, calibrator.calibrators_)))
        return chain(calibrator._reader, calibrator._fitted_map.prepared())
    reader, width = calibrator._reader, calibrator.n_features_in_
    fitted = transform(calibrator._current_map(on_host=True).prepared(), Opaque, _refuse_member)
    if layout := getattr(calibrator, "_layout", None):
        _warn_of_large_covariates(layout.covariates, fitted)
    if reader.input_type == "logits":
        return calibrator._around_masks(chain(calibrator._on_columns(reader), fitted))
    if len(calibrator.classes_) == 2:
        fitted = transform(fitted, Steps, lambda steps: _clear_of_ties(steps, reader, width))
    return chain(calibrator._on_columns(chain(reader, _TieTopLogits())), fitted)


class Layout(NamedTuple):
    """The scores that an export takes. Without a rank, the classes are on the last axis."""

    width: int
    rank: int | None = None
    class_axis: int = -1


def layout_of(calibrator: Any) -> Layout:
    if isinstance(calibrator, DenseCalibrator):
        return Layout(calibrator.n_scores_, calibrator.rank_, calibrator.class_axis_)
    return Layout(calibrator.n_features_in_)


def on_rows(
    xp: Namespace, function: Callable[[Array], Array], scores: Array, layout: Layout
) -> Array:
    """Apply a function of (n, width) along the class axis. A vector is one row, or one column."""
    shape, (width, rank, axis) = tuple(scores.shape), layout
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

    def apply(self, xp: Namespace, scores: Array) -> Array:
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
    slack = _LOG_ROUNDING * (1 + np.abs(edges))
    first, second = (reader.certainty * expit([-edges, edges])).astype(np.float32).astype(float)
    is_above = np.zeros(len(edges), dtype=bool)
    # The first class's score is the rest of the second's, or was rounded for itself.
    for rest in (reader.certainty - second, first)[:width]:
        logits = reader.replace(column_order=None, slope=1.0, is_logarithm=False).apply(
            np, np.column_stack([rest, second])
        )
        margins = logits[:, 1] - logits[:, 0]
        is_above |= (edges < margins) & (margins < edges + 2 * slack)
    moved = edges + np.where(is_above, -slack, slack)
    return steps.replace(edges=np.concatenate([[-np.inf], np.sort(moved), [np.inf]]))


def _warn_of_large_covariates(covariates: Any, fitted: Map) -> None:
    rounded = set()
    for term in parts_of(fitted, Levels | Smooth):
        marks = term.values if isinstance(term, Levels) else term.knots
        slack = 0 if isinstance(term, Levels) else 1e-3 * np.diff(marks).min()
        with np.errstate(over="ignore"):
            if np.any(np.abs(marks.astype(np.float32) - marks) > slack):
                rounded.add(covariates[term.column].name)
    if rounded:
        advise(
            f"float32 cannot tell the values of {sorted(rounded)} apart, so an export that is fed "
            "in it will answer wrongly. Fit with codes as categories, dates as dates, and other "
            "large numbers less an offset; or feed PyTorch or JAX in float64.",
            UserWarning,
        )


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
    elif isinstance(estimator, DistributionRegressor):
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
