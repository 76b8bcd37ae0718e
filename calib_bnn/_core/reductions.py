"""Two-class maps on any number of classes, by one-vs-rest or by the top label."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core.draws import PosteriorCalibrator, Sampler, draw_stream
from calib_bnn._core.estimator import CalibrationSet, Calibrator
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._inputs.arrays import preview
from calib_bnn._inputs.params import check_choice
from calib_bnn._inputs.types import Floats

REDUCTIONS = ("ovr", "top_label")

# Far above the rounding of a log-odds, and far below any difference that data could show.
_RESOLUTION = 2.0**-32


class BinarySet(NamedTuple):
    """One two-class problem, as float64 vectors. The outcomes may all be the same."""

    scores: Floats  # log-odds of the event, unless the calibrator overrides ``_event_scores``
    outcomes: Floats  # 0 or 1
    weights: Floats


def one_vs_rest_log_odds(logits: Floats) -> Floats:
    """``log(p / (1 - p))`` for each column of ``p = softmax(logits)``, exact near 0 and 1."""
    at_top = np.arange(len(logits)), logits.argmax(axis=1)
    gaps = logits - logits[at_top][:, None]
    gaps[at_top] = -np.inf
    second = gaps.max(axis=1, keepdims=True)
    relative = np.exp(gaps - second)
    rest = relative.sum(axis=1, keepdims=True)
    log_odds = gaps - np.log1p(np.exp(second) * (rest - relative))
    log_odds[at_top] = -(second + np.log(rest))[:, 0]
    # Sums round differently with the order of a row's values; equal probabilities must still tie.
    return np.rint(log_odds / _RESOLUTION) * _RESOLUTION


class BinaryMapCalibrator(Calibrator):
    """A calibrator made of two-class maps, which it keeps in ``maps_``.

    A subclass stores ``multiclass`` and implements ``_fit_map``. Two classes need one map, of the
    margin of ``classes_[1]``. With more, and with smoothing, logits are first divided by their best
    temperature, because their softmax means nothing until they have a scale.
    """

    multiclass: str

    @abstractmethod
    def _fit_map(self, problem: BinarySet) -> Any:
        """A storable record whose ``predict(scores)`` gives the probability of the event."""

    def _fit(self, data: CalibrationSet) -> None:
        check_choice("multiclass", self.multiclass, REDUCTIONS)
        self.reduction_ = "binary" if data.n_classes == 2 else self.multiclass
        needs_scale = data.n_classes > 2 and self.smoothing and self.input_type_ == "logits"
        self._logit_scale = fit_temperature(data).inverse_temperature if needs_scale else 1.0
        logits = data.logits.astype(np.float64, copy=False)
        events: Sequence[Any]
        if self.reduction_ == "top_label":
            events = [logits.argmax(axis=1)]
        else:
            events = range(data.n_classes) if self.reduction_ == "ovr" else [1]
        self.maps_ = [
            self._fit_map(BinarySet(scores, (data.labels == event).astype(float), data.weights))
            for scores, event in zip(self._event_scores(logits), events, strict=True)
        ]

    def _event_prior(self) -> float:
        """The chance of a map's event before any row is seen."""
        return 1 / len(self.classes_) if self.reduction_ == "ovr" else 0.5

    def _map_for(self, label: Any) -> Any:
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

    def _event_scores(self, logits: Floats) -> Floats:
        """The input of each map, of shape (maps, n)."""
        if self.reduction_ == "binary":
            return (logits[:, 1] - logits[:, 0])[None]
        log_odds = one_vs_rest_log_odds(logits * self._logit_scale)
        return (
            np.ascontiguousarray(log_odds.T) if self.reduction_ == "ovr" else log_odds.max(1)[None]
        )

    def _calibrate(self, logits: Floats) -> Floats:
        return self._apply_maps([fitted.predict for fitted in self.maps_], logits)

    def _event_proba(self, maps: Sequence[Callable[[Floats], Floats]], logits: Floats) -> Floats:
        """Each map's own output, along the last axis."""
        outputs = [f(scores) for f, scores in zip(maps, self._event_scores(logits), strict=True)]
        return np.stack(outputs, axis=-1)

    def _apply_maps(self, maps: Sequence[Callable[[Floats], Floats]], logits: Floats) -> Floats:
        """Join the maps' outputs into rows that sum to 1. A leading axis of draws is kept."""
        events = self._event_proba(maps, logits)
        if self.reduction_ == "binary":
            return np.concatenate([1 - events, events], axis=-1)
        if self.reduction_ == "ovr":
            sums = events.sum(axis=-1, keepdims=True)
            uniform = np.full_like(events, 1 / len(maps))
            return np.divide(events, sums, out=uniform, where=sums > 0)
        is_top = np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
        shares = softmax(np.where(is_top, -np.inf, logits * self._logit_scale), axis=1)
        return np.where(is_top, events, (1 - events) * shares)


class BayesianBinaryMapCalibrator(BinaryMapCalibrator, PosteriorCalibrator):
    """Two-class maps with a posterior.

    A subclass sets ``_seed`` in ``_fit``. Its maps also have ``sampler(n_draws, rng)``, which
    draws from a ``RandomState`` and returns a function from scores (n,) to an array (draws, n).
    """

    _seed: int

    def _sampler(self, n_draws: int) -> Sampler:
        samplers = [
            fitted.sampler(n_draws, draw_stream(self._seed, index))
            for index, fitted in enumerate(self.maps_)
        ]
        return lambda logits: self._apply_maps(samplers, logits)
