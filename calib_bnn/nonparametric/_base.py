"""The estimators that fit one free-form curve to each two-class problem."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core import CalibrationSet, Calibrator, Traits, with_parameters
from calib_bnn._core.draws import INTERVAL_DRAWS, PosteriorCalibrator
from calib_bnn._core.maps import Map
from calib_bnn._core.reductions import (
    BinarySet,
    Curve,
    Reduction,
    choose_reduction,
    fitted_curves,
    reduction_traits,
)
from calib_bnn._core.spanning import spanning_interval
from calib_bnn._core.tally import Tally, tally_rows
from calib_bnn._inputs.arrays import Floats, preview
from calib_bnn._inputs.params import draw_seed
from calib_bnn._inputs.significance import rise
from calib_bnn.nonparametric._rounding import Rounding


class CurveProblem(NamedTuple):
    """What one curve is fitted to."""

    tally: Tally
    prior: float  # the chance of the event before any row is seen
    rounding: Rounding


def _with_pseudo_row(problem: BinarySet, factors: Floats) -> BinarySet:
    """Where one class was subsampled, add a row of it at the end where it is scarcest.

    A block there often has none by chance, and the class's factor would magnify that certainty.
    """
    if (weight := 1 - factors.min() / factors.max()) == 0:
        return problem
    scores, outcomes, weights, prior = problem
    subsampled = int(factors.argmax())
    is_high = rise(scores, outcomes != subsampled, weights) > 0
    row = (scores.max() if is_high else scores.min(), subsampled, weight)
    scores, outcomes, weights = map(np.append, (scores, outcomes, weights), row)
    return BinarySet(scores, outcomes, weights, prior)


@with_parameters
class CurveCalibrator(Calibrator):
    """The ``_fit`` of a subclass hands a function to ``_fit_curves``."""

    multiclass: str = "ovr"
    maps_ = property(fitted_curves)

    _bytes_per_score = 24
    _rises = False
    _has_pure_blocks = False  # Whether a block of one outcome can come near certainty.

    def _traits(self) -> Traits:
        return reduction_traits(self)._replace(rises=self._rises)

    def _fit_curves(self, data: CalibrationSet, fit: Callable[[CurveProblem], Curve]) -> Reduction:
        needs_scale = self.smoothing and self._reader.input_type == "logits"
        reduction = choose_reduction(data, self.multiclass, needs_scale)
        self.reduction_ = reduction.kind
        seed = draw_seed(self.random_state) if hasattr(self, "random_state") else 0
        problems = reduction.problems(data)
        if self.smoothing and self._has_pure_blocks and reduction.kind == "binary":
            problems = (_with_pseudo_row(problem, self._factors()) for problem in problems)
        rounding = Rounding.of(data, self._reader, reduction)
        curves = [
            fit(CurveProblem(rounding.restore_ties(tally_rows(one)), one.prior, rounding))
            for one in problems
        ]
        return reduction.replace(curves=curves, seed=seed)

    def _curve_for(self, label: Any) -> Any:
        """The one-vs-rest map of class ``label``, or with ``None`` the only map."""
        check_is_fitted(self)
        classes = self.classes_.tolist()
        if self.reduction_ == "ovr":
            if label not in classes:
                raise ValueError(
                    f"Each class has its own map: pass label= one of {preview(self.classes_)}, "
                    f"not {label!r}."
                )
            return self.maps_[classes.index(label)]
        event = classes[1] if self.reduction_ == "binary" else None
        if label is not None and label != event:
            subject = "the top label" if event is None else f"class {event!r}"
            raise ValueError(f"The only map is that of {subject}, not {label!r}. Omit label.")
        return self.maps_[0]


class _Sloped(Curve):
    """A binned curve whose draws follow the slope within each bin."""

    curve: Any

    def sample(self, n_draws: int, rng: np.random.RandomState) -> Map:
        return self.curve.sample_sloped(n_draws, rng)


@with_parameters
class BinnedCalibrator(CurveCalibrator, PosteriorCalibrator):
    """Its curves have a posterior for the rate in each bin, and ``sample_sloped``."""

    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, n_draws: int = INTERVAL_DRAWS
    ) -> tuple[Floats, Floats]:
        """A central credible interval for each probability: ``(lower, upper)``, each (n, K).

        It allows for the slope within a bin: it spans the interval of ``sample_proba``, that of
        lines through the bins' centres, and ``predict_proba``.
        """
        check_is_fitted(self)
        reduction: Any = self._fitted_map
        sloped = reduction.replace(curves=list(map(_Sloped, self.maps_)))
        lower, upper = spanning_interval(self, sloped, X, level, n_draws)
        proba = np.asarray(self.predict_proba(X))
        return np.minimum(lower, proba), np.maximum(upper, proba)
