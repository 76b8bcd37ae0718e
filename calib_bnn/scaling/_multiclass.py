"""The fit that the vector and matrix maps share."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core import CalibrationSet
from calib_bnn._core.draws import INTERVAL_DRAWS
from calib_bnn._core.maps import Map, MeanOfDraws, Scale, Softmax, chain
from calib_bnn._core.reading import ScoreReader
from calib_bnn._core.record import transform
from calib_bnn._core.temperature import FLOAT32_FROM, row_maxima
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn._inputs.params import is_auto
from calib_bnn._inputs.scores import HUGE
from calib_bnn.scaling._curvature import ExplicitCurvature
from calib_bnn.scaling._designs import ClassDesign
from calib_bnn.scaling._linear import Affine, AffinePosterior, AroundMasks, Units, learn_units
from calib_bnn.scaling._loss import LogLoss, LossBlock, soft_targets
from calib_bnn.scaling._newton import Newton
from calib_bnn.scaling._penalised import EXACT_TOLERANCE, Group, PenalisedCalibrator, PenalisedFit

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


class MulticlassScaling(PenalisedCalibrator):
    """A subclass picks the design, and may change the features and their units."""

    @abstractmethod
    def _design(self) -> ClassDesign: ...

    def _features(self, units: Units) -> tuple[Map, float]:
        """Temperature-scaled features, and their ratio to the ``x`` that ``coef_`` multiplies."""
        return chain(units.floor, Scale(units.scale)), units.scale

    def _group_weight(self, size: int) -> float:
        return 1.0

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        reader = super()._learn_reader(scores)
        if reader.input_type == "logits" and scores.shape[1] > 1 and float(scores.min()) >= -HUGE:
            # A minus infinity that comes later must still be recognisable as a mask.
            return reader.replace(floor_gap=HUGE)
        return reader

    def _fit(self, data: CalibrationSet) -> Map:
        fit, design, units = PenalisedFit(self), self._design(), learn_units(data)
        features, unit = self._features(units)
        explicit, dtype, tol = self._plan(data, design, units, fit.is_penalised)
        loss = LogLoss(design, _blocks(data, design, features, fit.doubt, dtype))
        start = np.append(1.0, np.zeros(design.n_params - 1))
        newton = Newton(loss, start, explicit=explicit, tol=fit.tolerance(tol))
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
        is_small = design.n_params <= _FULL_POSTERIOR_PARAMETERS
        curvature = ExplicitCurvature(loss, newton.point) if is_small else newton.curvature
        spread = curvature.inverse(penalty.precision(), penalty.free)
        n_draws = min(INTERVAL_DRAWS, 2 * max(8, _DRAWN_PARAMETERS // (2 * self.coef_.size)))
        return MeanOfDraws(around(AffinePosterior(mode, spread, fit.seed)), n_draws)

    def _current_map(self, *, on_host: bool = False) -> Map:
        # Users may set these.
        own = {"coef": np.asarray(self.coef_), "intercept": np.asarray(self.intercept_)}
        return self._smoothed(transform(self._fitted_map, Affine, lambda old: old.replace(**own)))

    def _plan(
        self, data: CalibrationSet, design: ClassDesign, units: Units, is_penalised: bool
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

    def _groups(self, design: ClassDesign, unit: float) -> dict[str, Group]:
        groups = {}
        for name, at in design.groups.items():
            weight = self._group_weight(len(at))
            if self.penalty == "odir":
                if name == "diagonal":
                    continue
                weight = (1.0 if name == "intercept" else unit**2) / len(at)
            # The rule of Berta et al.: each group's expected sum of squares is 1/2.
            groups[name] = Group(weight, precision=2.0 * len(at))
        return groups


def _blocks(
    data: CalibrationSet, design: ClassDesign, features: Map, doubt: float, dtype: type
) -> list[LossBlock]:
    blocks = []
    for rows in row_blocks(len(data.labels), data.n_classes, design.block_elements):
        logits: Floats = np.ascontiguousarray(data.logits[rows].T, dtype=dtype)
        targets = soft_targets(logits, data.labels[rows], doubt)
        columns = features.apply(np, logits.T).T
        blocks.append(LossBlock(columns, targets, data.weights[rows].astype(dtype)))
    return blocks
