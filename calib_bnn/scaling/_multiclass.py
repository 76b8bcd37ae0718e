"""What the vector and matrix maps share: ``softmax(W x + b)`` on features of the logits."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from calib_bnn._core.draws import Sampler, draw_stream
from calib_bnn._core.estimator import CalibrationSet
from calib_bnn._core.temperature import FLOAT32_FROM, row_maxima
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.params import is_auto
from calib_bnn._inputs.scores import HUGE, ScoreReader
from calib_bnn._inputs.types import Floats
from calib_bnn.scaling._curvature import ExplicitCurvature
from calib_bnn.scaling._designs import ClassDesign
from calib_bnn.scaling._gaussians import draw_around
from calib_bnn.scaling._loss import Block, LogLoss, soft_targets
from calib_bnn.scaling._newton import Newton
from calib_bnn.scaling._penalised import (
    EXACT_TOLERANCE,
    Group,
    PenalisedCalibrator,
    gaussian_precision,
)
from calib_bnn.scaling._units import learn_units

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

    def _features(self, logits: Floats) -> Floats:
        """Columns of temperature-scaled features, from columns of logits."""
        return self._units.floor(logits, axis=0) * self._units.scale

    def _feature_scale(self) -> float:
        """The features, divided by the ``x`` that ``coef_`` multiplies."""
        return self._units.scale

    def _group_weight(self, size: int) -> float:
        return 1.0

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        reader = super()._learn_reader(scores)
        if reader.input_type == "logits" and scores.shape[1] > 1 and float(scores.min()) >= -HUGE:
            # A minus infinity that comes later must still be recognisable as a mask.
            return reader._replace(floor_gap=HUGE)
        return reader

    def _fit(self, data: CalibrationSet) -> None:
        self._check_penalty()
        self._units = learn_units(data)
        design = self._design()
        explicit, dtype, tol = self._plan(data, design)
        loss = LogLoss(design, self._blocks(data, design, dtype))
        start = np.append(1.0, np.zeros(design.n_params - 1))
        newton = Newton(loss, start, explicit=explicit, tol=self._tolerance(tol))
        penalty, self.alpha_ = self._choose_penalty(newton, self._groups(design))
        self._minimise(newton, penalty)

        self.solver_ = "newton" if explicit else "newton-cg"
        self.n_iter_ = newton.n_iter
        theta = newton.point.theta
        if not any(self.alpha_.values()):
            theta = design.simplest(theta)
        self.coef_ = design.slopes(theta) * self._feature_scale()
        self.intercept_ = theta[design.groups["intercept"]]
        self._laplace = None
        if self._is_bayesian:
            is_small = design.n_params <= _FULL_POSTERIOR_PARAMETERS
            curvature = ExplicitCurvature(loss, newton.point) if is_small else newton.curvature
            self._laplace = curvature.inverse(gaussian_precision(penalty), penalty.free)

    def _plan(self, data: CalibrationSet, design: ClassDesign) -> tuple[bool, type, float]:
        """Whether to write out the Hessian, the working precision and the automatic tolerance."""
        explicit = data.n_classes <= _EXPLICIT_CLASSES
        if not (self._is_penalised() and self.alpha):
            explicit |= design.n_params <= _EXPLICIT_UNPENALISED_PARAMETERS
            return explicit, np.float64, EXACT_TOLERANCE
        if (
            self.smoothing
            and is_auto(self.tol)
            and data.logits.size > FLOAT32_FROM
            and np.abs(row_maxima(data.logits)).max() * self._units.scale < _FLOAT32_OFFSET
        ):
            return explicit, np.float32, _FLOAT32_TOLERANCE
        return explicit, np.float64, EXACT_TOLERANCE if explicit else _IMPLICIT_TOLERANCE

    def _blocks(self, data: CalibrationSet, design: ClassDesign, dtype: type) -> list[Block]:
        blocks = []
        for rows in row_blocks(len(data.labels), data.n_classes, design.block_elements):
            logits: Floats = np.ascontiguousarray(data.logits[rows].T, dtype=dtype)
            targets = soft_targets(logits, data.labels[rows], self._doubt())
            blocks.append(Block(self._features(logits), targets, data.weights[rows].astype(dtype)))
        return blocks

    def _groups(self, design: ClassDesign) -> dict[str, Group]:
        groups = {}
        for name, at in design.groups.items():
            weight = self._group_weight(len(at))
            if self.penalty == "odir":
                if name == "diagonal":
                    continue
                weight = (1.0 if name == "intercept" else self._feature_scale() ** 2) / len(at)
            # The rule of Berta et al.: each group's expected sum of squares is 1/2.
            groups[name] = Group(weight, precision=2.0 * len(at))
        return groups

    def _best_logits(self, features: Floats) -> Floats:
        slopes = self.coef_ @ features if self.coef_.ndim == 2 else self.coef_[:, None] * features
        return slopes / self._feature_scale() + self.intercept_[:, None]

    def _calibrate(self, logits: Floats) -> Floats:
        return self._apply(self._best_logits, logits)

    def _apply(self, linear_map: Callable[[Floats], Floats], logits: Floats) -> Floats:
        """Probabilities under a map from features to logits. A leading axis of draws is kept."""
        columns = np.ascontiguousarray(logits.T)
        masked = self._units.unseen_masks(columns)
        if masked.any():
            # Weights fitted to ordinary logits would blow a mask up. It rules its own class out,
            # and to the other classes it looks like the row's lowest ordinary logit.
            lowest = columns.min(axis=0, where=~masked, initial=np.inf)
            mapped = linear_map(self._features(np.maximum(columns, lowest)))
            top = mapped.max(axis=-2, keepdims=True, where=~masked, initial=-np.inf)
            mapped = np.where(masked, -self._units.floor_gap * self._units.scale, mapped - top)
        else:
            mapped = linear_map(self._features(columns))
        return softmax(mapped, axis=-2).swapaxes(-1, -2)

    def _default_draws(self) -> int:
        pairs = max(8, _DRAWN_PARAMETERS // (2 * self.coef_.size))
        return min(super()._default_draws(), 2 * pairs)

    def _sampler(self, n_draws: int) -> Sampler:
        assert self._laplace is not None
        design = self._design()
        changes = draw_around(self._laplace, n_draws, draw_stream(self._seed))

        def drawn_logits(features: Floats) -> Floats:
            draws = np.stack([design.logits(change, features) for change in changes])
            return draws + self._best_logits(features)

        return lambda logits: self._apply(drawn_logits, logits)
