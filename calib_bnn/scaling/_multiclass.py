"""The fit that the vector and matrix maps share."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core import CalibrationSet, Traits
from calib_bnn._core.draws import INTERVAL_DRAWS
from calib_bnn._core.maps import Map, MeanOfDraws, Scale, Softmax, chain
from calib_bnn._core.reading import ScoreReader
from calib_bnn._core.temperature import FLOAT32_FROM, row_maxima
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn._inputs.memory import check_memory
from calib_bnn._inputs.params import is_auto
from calib_bnn._inputs.scores import HUGE
from calib_bnn._records.record import transform
from calib_bnn.scaling._curvature import ImplicitLoss
from calib_bnn.scaling._designs import Design, MatrixDesign, VectorDesign
from calib_bnn.scaling._linear import Affine, AffinePosterior, AroundMasks, Units, learn_units
from calib_bnn.scaling._loss import LogLoss, LossBlock, soft_targets
from calib_bnn.scaling._penalised import (
    EXACT_TOLERANCE,
    Penalised,
    PenalisedCalibrator,
    PenalisedFit,
)

# With more classes a Hessian costs more than conjugate gradients, and their ties matter less.
_EXPLICIT_CLASSES = 16
# Without a penalty conjugate gradients are slow, so a larger Hessian pays.
_EXPLICIT_UNPENALISED_PARAMETERS = 1000
# A posterior needs one Hessian only, so it can afford a larger one.
_FULL_POSTERIOR_PARAMETERS = 2000
# Float32 cannot resolve the gaps between logits that share a larger offset.
_FLOAT32_OFFSET = 50.0
# The last step is still taken, and leaves a hundredth of this: far below the sampling error.
_FLOAT32_TOLERANCE = 1e-4
_IMPLICIT_TOLERANCE = 1e-7
# The default number of draws falls where they would hold more numbers than this.
_DRAWN_PARAMETERS = 1 << 25
# Newton's method holds at least this much for each entry of a matrix.
_BYTES_PER_ENTRY = 200.0


class MulticlassScaling(PenalisedCalibrator):
    """A subclass may drop the matrix, and change the features and their units."""

    _bytes_per_score = 16

    def _has_matrix(self) -> bool:
        return True

    def _traits(self) -> Traits:
        return Traits(has_bias=True, is_centred=self._reader.input_type == "logits")

    def _features(self, units: Units) -> tuple[Map, float]:
        """Temperature-scaled features, and their ratio to the ``x`` that ``coef_`` multiplies."""
        return chain(units.floor, Scale(units.scale)), units.scale

    def _check_size(self, n_rows: int, n_classes: int) -> None:
        super()._check_size(n_rows, n_classes)
        if self._has_matrix():
            check_memory(
                f"{type(self).__name__}'s matrix of {n_classes:,} by {n_classes:,} classes",
                _BYTES_PER_ENTRY * n_classes**2,
                "Use TemperatureScaling, or VectorScaling for a slope and a bias for each class.",
            )

    def _group_weight(self, size: int) -> float:
        return 1.0

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        reader = super()._learn_reader(scores)
        if (
            reader.input_type == "logits"
            and scores.shape[1] > 1
            and float(scores.min()) >= reader.mask_below
        ):
            # A minus infinity that comes later must still be recognisable as a mask.
            return reader.replace(floor_gap=HUGE)
        return reader

    def _fit(self, data: CalibrationSet) -> Map:
        fit, units = PenalisedFit(self), learn_units(data)
        design = (MatrixDesign if self._has_matrix() else VectorDesign)(data.n_classes)
        features, unit = self._features(units)
        explicit, dtype, tol = self._plan(data, design, units, fit.is_penalised)
        blocks = _blocks(data, design, features, fit.smoothing_share, dtype)
        start = np.append(1.0, np.zeros(design.n_params - 1))
        newton = fit.solver((LogLoss if explicit else ImplicitLoss)(design, blocks), start, tol)
        penalty, self.alpha_ = fit.choose_penalty(newton, self._groups(design, unit))
        fit.minimise(newton, penalty)

        self.solver_ = "newton" if explicit else "newton-cg"
        self.n_iter_ = newton.n_iter
        theta = newton.point.theta
        if not any(self.alpha_.values()):
            theta = design.simplest(theta)
        self.coef_ = design.slopes(theta) * unit
        self.intercept_ = theta[design.groups["intercept"]]

        def around(linear: Map) -> Map:
            masked_logit = -units.floor.gap * units.scale
            return chain(
                AroundMasks(chain(features, linear), units.mask_gap, masked_logit), Softmax()
            )

        mode = Affine(self.coef_, self.intercept_, unit)
        if fit.seed is None:
            return around(mode)
        point = newton.point
        if not explicit and design.n_params <= _FULL_POSTERIOR_PARAMETERS:
            point = LogLoss(design, blocks)(point.theta)
        spread: Any = point.curvature.inverse(penalty.gaussian_precision(), penalty.free)
        n_draws = min(INTERVAL_DRAWS, 2 * max(8, _DRAWN_PARAMETERS // (2 * self.coef_.size)))
        return MeanOfDraws(around(AffinePosterior(mode, spread, fit.seed)), n_draws)

    def _finish_fit(self, fitted: Map, data: CalibrationSet) -> Self:
        super()._finish_fit(fitted, data)
        slope, offsets = self._line_in_coef()
        self.intercept_ = self.intercept_ + _times(self.coef_, offsets) + np.log(self._factors())
        self.coef_ = self.coef_ * slope
        return self

    def _line_in_coef(self) -> tuple[float, Floats]:
        """What of ``score_line_`` the public coefficients take in: all, if they multiply logits."""
        return self.score_line_

    def _current_map(self, *, on_host: bool = False) -> Map:
        # Users may set these.
        slope, offsets = self._line_in_coef()
        coef = np.asarray(self.coef_) / slope
        intercept = np.asarray(self.intercept_) - _times(coef, offsets) - np.log(self._factors())
        own = {"coef": coef, "intercept": intercept}
        return self._smoothed(transform(self._fitted_map, Affine, lambda old: old.replace(**own)))

    def _plan(
        self, data: CalibrationSet, design: Design, units: Units, is_penalised: bool
    ) -> tuple[bool, type, float]:
        """Whether to write out the Hessian, the working precision and the automatic tolerance."""
        explicit = data.n_classes <= _EXPLICIT_CLASSES
        if not (is_penalised and self.alpha):
            explicit |= design.n_params <= _EXPLICIT_UNPENALISED_PARAMETERS
            return explicit, np.float64, EXACT_TOLERANCE
        if (
            self.smoothing
            and is_auto(self.tol)
            and data.logits.size > FLOAT32_FROM
            and np.abs(row_maxima(data.logits)).max() * units.scale < _FLOAT32_OFFSET
        ):
            return explicit, np.float32, _FLOAT32_TOLERANCE
        return explicit, np.float64, EXACT_TOLERANCE if explicit else _IMPLICIT_TOLERANCE

    def _groups(self, design: Design, unit: float) -> dict[str, Penalised]:
        groups = {}
        for name, at in design.groups.items():
            weight = self._group_weight(len(at))
            if self.penalty == "odir":
                if name == "diagonal":
                    continue
                weight = (1.0 if name == "intercept" else unit**2) / len(at)
            # The rule of Berta et al.: each group's expected sum of squares is 1/2.
            groups[name] = Penalised(at, weight, variance=0.5 / len(at))
        return groups


def _times(coef: Floats, vector: Floats) -> Floats:
    return coef @ vector if coef.ndim == 2 else coef * vector


def _blocks(
    data: CalibrationSet, design: Design, features: Map, share: float, dtype: type
) -> list[LossBlock]:
    blocks = []
    for rows in row_blocks(len(data.labels), data.n_classes, design.block_elements):
        logits: Floats = np.ascontiguousarray(data.logits[rows].T, dtype=dtype)
        targets = soft_targets(logits, data.labels[rows], share)
        columns = features.apply(np, logits.T).T
        blocks.append(LossBlock(columns, targets, data.weights[rows].astype(dtype)))
    return blocks
