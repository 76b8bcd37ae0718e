"""The calibrator that goes on learning after it has shipped."""

import copy
from collections.abc import Iterator
from dataclasses import field
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core import CalibrationSet, Calibrator, Traits, with_parameters
from calib_bnn._core.draws import INTERVAL_DRAWS, Uncertainty
from calib_bnn._core.fitted import Fitted
from calib_bnn._core.folds import adopt
from calib_bnn._core.maps import Map, Smoothing, chain
from calib_bnn._core.parameter_docs import with_shared_docs
from calib_bnn._covariates.estimator import TakesCovariates
from calib_bnn._devices.threads import using_cores
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Floats, Ints, preview
from calib_bnn._inputs.labels import read_labels
from calib_bnn._inputs.params import check_flag, check_number, draw_seed, is_auto
from calib_bnn._records.state import with_default_calibrator
from calib_bnn.bnn import BNNCalibrator
from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.online._bank import Bank
from calib_bnn.online._batch import Batch, read_batch
from calib_bnn.online._clock import Clock
from calib_bnn.online._counting import Counting
from calib_bnn.online._layer import Features
from calib_bnn.online._stream import MeanOfFilters, Stream

_GUARANTEES = ("preserve_accuracy", "monotone")


@with_parameters
class OnlineCalibrator(TakesCovariates):
    """Follow drift from labels as they arrive, with no history to keep and no half-life to tune.

    A calibrator is fitted to the first rows. A small Bayesian layer then corrects it, whose weights
    take a random walk. Several speeds of that walk run side by side, and are weighed by how well
    each has predicted. See :doc:`/production`.

    Parameters
    ----------
    calibrator : calibrator, optional
        What the first rows fit; by default a :class:`BNNCalibrator`. To go on from one that is
        fitted already, pass ``FrozenEstimator(calibrator)``.
    max_delay : float, optional
        How far a row's ``time`` may lie behind the latest so far: in days for dates, and otherwise
        in your unit. By default 365 days or, for numbers, the stream's length and at least 90.
    smoothing : bool, default=True
        Keep every probability above 0 and below 1.
    {reading}
    random_state : int, RandomState or None, default=None
        Seeds the layer's features and draws, and the calibrator unless it has a seed of its own.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The sorted labels, which order the probability columns.
    calibrator_ : calibrator
        The one that was fitted to the first rows, and has stayed as it was.
    n_observations_ : float
        What all the rows so far are worth in independent ones.

    Examples
    --------
    >>> from calib_bnn import OnlineCalibrator, PlattScaling
    >>> online = OnlineCalibrator(PlattScaling(), random_state=0)
    >>> online.fit([0.2] * 500, [1, 0, 0, 0, 0] * 100).predict_proba([0.2]).round(1)
    array([[0.8, 0.2]])
    >>> for _ in range(5):  # The same score now comes true three times as often.
    ...     _ = online.partial_fit([0.2] * 100, [1, 0, 1, 0, 1] * 20)
    >>> online.predict_proba([0.2]).round(1)
    array([[0.4, 0.6]])
    """

    calibrator: Any = field(default=None, kw_only=False)
    max_delay: float | None = None

    # Only on the copy that makes one prediction.
    _time = None

    @with_shared_docs
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        time: Any = None,
    ) -> Self:
        """Start afresh. Without ``time``, these rows are all taken to be of one moment.

        Parameters
        ----------
        {rows}
        {groups}
        time : number, date or array-like of shape (n,), optional
            As in :meth:`partial_fit`.
        """
        return self._start(X, y, self.classes, sample_weight, groups, time, in_order=False)

    @with_shared_docs
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        time: Any = None,
    ) -> Self:
        """Learn from newly labelled rows. A batch that is refused leaves everything as it was.

        Parameters
        ----------
        {rows}
        classes : array-like, optional
            The class of each score column, where the first batch lacks some.
        {groups}
        time : number, date or array-like of shape (n,), optional
            When the rows were scored, however late their labels came. Without it, the order of the
            rows is the clock. One time with no rows says that it has passed without labels.
        """
        if not self.__sklearn_is_fitted__():
            classes = self.classes if classes is None else classes
            with already_judged(WeakEvidenceWarning):  # More rows are to come.
                return self._start(X, y, classes, sample_weight, groups, time, in_order=True)
        self._check_classes(classes)
        if np.shape(y)[:1] == np.shape(X)[:1] == (0,):
            return self._wait(time)
        clock = self._stream.clock
        return self._learn(
            self._read_batch(X, y, sample_weight, groups, time, clock, in_order=True)
        )

    def predict_proba(self, X: ArrayLike, *, time: Any = None) -> Floats:
        """Calibrated probabilities of shape (n, K), in the order of ``classes_``.

        They are for the batch after the last labels or, where the labels had times, for ``time``:
        one for all the rows, or one for each. They change little with it, but the intervals widen.
        """
        return TakesCovariates.predict_proba(self._at(time), X)

    def sample_proba(self, X: ArrayLike, n_draws: int | None = None, *, time: Any = None) -> Floats:
        """Probabilities under maps drawn from the posterior, of shape (draws, n, K)."""
        return TakesCovariates.sample_proba(self._at(time), X, n_draws)

    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, n_draws: int = INTERVAL_DRAWS, *, time: Any = None
    ) -> tuple[Floats, Floats]:
        """A central credible interval for each probability, which widens with ``time``."""
        return TakesCovariates.predict_interval(self._at(time), X, level, n_draws)

    def predict_uncertainty(
        self, X: ArrayLike, n_draws: int | None = None, *, time: Any = None
    ) -> Uncertainty:
        """Each row's entropy in nats, with the fields ``total``, ``aleatoric``, ``epistemic``."""
        return TakesCovariates.predict_uncertainty(self._at(time), X, n_draws)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``calibrator__name`` also reaches the default calibrator."""
        return super().set_params(**with_default_calibrator(self, params, BNNCalibrator))

    @property
    def covariates(self) -> Any:  # type: ignore[override]
        """Those of the calibrator."""
        return getattr(self.calibrator, "covariates", None)

    @property
    def unseen_categories(self) -> str:  # type: ignore[override]
        """That of the fitted calibrator."""
        return getattr(getattr(self, "calibrator_", self.calibrator), "unseen_categories", "auto")

    @unseen_categories.setter
    def unseen_categories(self, value: str) -> None:
        self.calibrator_.unseen_categories = value

    def _check_kind(self, scores: NDArray[Any]) -> None:
        inner: Any = getattr(self, "calibrator_", self)
        is_stated = (self.input_type, inner.input_type) != ("auto", "auto")
        self._reader.check_kind(scores, self.input_type_, is_stated)

    @property
    def _stream(self) -> Stream:
        return cast(Stream, self._fitted_map)

    def _traits(self) -> Traits:
        return Traits(has_bias=True)

    def _start(
        self, X: Any, y: Any, classes: Any, weights: Any, groups: Any, time: Any, *, in_order: bool
    ) -> Self:
        check_flag("smoothing", self.smoothing)
        if time is not None:
            Clock().read(time, len(read_labels(y)))  # Before the slow part.
        draft = copy.copy(self)
        draft._forget_fit()
        draft._take_over(self._fit_calibrator(X, y, classes, weights, groups))
        draft._check_classes(classes)
        with already_judged():
            batch = draft._read_batch(X, y, weights, groups, time, Clock(), in_order=in_order)
        logits = batch.inputs[:, : len(draft.classes_)]
        draft._fitted_map = draft._fit(CalibrationSet(logits, batch.labels, batch.seen.weights))
        draft._learn(batch._replace(is_in_sample=not isinstance(self.calibrator, FrozenEstimator)))
        self._forget_fit()
        self.__dict__.update(vars(draft))
        return self

    def _fit_calibrator(self, X: Any, y: Any, classes: Any, weights: Any, groups: Any) -> Any:
        is_frozen = isinstance(self.calibrator, FrozenEstimator)
        given = self.calibrator.estimator if is_frozen else self.calibrator
        given = BNNCalibrator() if given is None else given
        if not isinstance(given, Calibrator) or isinstance(given, OnlineCalibrator):
            raise TypeError(
                f"calibrator is a {type(given).__name__}, but must be one of calib_bnn's "
                "calibrators for one class a row, such as BNNCalibrator(), and not an online one."
            )
        for name in _GUARANTEES:
            if any(key.endswith(name) and value for key, value in given.get_params().items()):
                raise ValueError(
                    f"The calibrator has {name}=True, which a correction for drift cannot keep. "
                    "Leave that out, or refit that calibrator on recent rows instead."
                )
        if is_frozen:
            check_is_fitted(given)
            if self.input_type not in ("auto", given.input_type_):
                raise ValueError(
                    f"input_type is {self.input_type!r}, but the frozen calibrator was fitted on "
                    f"{given.input_type_}. Give it that kind of score, and leave input_type out."
                )
            return copy.copy(given)
        settings = {
            "classes": classes,
            "input_type": self.input_type,
            "weight_type": self.weight_type,
        }
        stated = {k: v for k, v in settings.items() if v is not None and not is_auto(v)}
        stated |= {} if self.smoothing else {"smoothing": False}
        fresh = adopt(given, draw_seed(self.random_state), **stated)
        return fresh.fit(X, y, sample_weight=weights, groups=groups)

    def _take_over(self, calibrator: Any) -> None:
        """Read scores as the calibrator does."""
        self.calibrator_ = calibrator
        self.__dict__.update(Fitted(calibrator).reading)

    def _fit(self, data: CalibrationSet) -> Stream:
        seed, base = draw_seed(self.random_state), self.calibrator_
        features, n_rows = Features.learn(data.logits, data.weights, seed), base.total_weight_
        is_frozen = isinstance(self.calibrator, FrozenEstimator)
        return Stream(
            chain(Fitted(base).map()),
            Bank.start(features, n_rows, seed, has_rows=not is_frozen),
            Clock(),
            Counting(),
            n_base_observations=n_rows if hasattr(base, "sample_proba") else None,
            n_observations=n_rows * is_frozen,
        )

    def _check_classes(self, classes: Any) -> None:
        if classes is None:
            return
        columns, first = Fitted(self).column_classes, self.calibrator_.classes
        given = read_labels(classes, name="classes").tolist()
        if given not in (columns.tolist(), list(self.classes_ if first is None else first)):
            raise ValueError(
                f"classes is {preview(classes)}, but the score columns are for {preview(columns)}. "
                "Keep that order. A new class needs a new column, and so a new fit."
            )

    def _read_batch(
        self, X: Any, y: Any, weights: Any, groups: Any, time: Any, clock: Clock, *, in_order: bool
    ) -> Batch:
        stated = self.calibrator_.weight_type if is_auto(self.weight_type) else self.weight_type
        limit = None if self.max_delay is None else check_number("max_delay", self.max_delay)
        in_order = in_order and time is None
        batch = read_batch(Fitted(self), X, y, weights, stated, groups, in_order=in_order)
        if time is None:
            return batch
        times = clock.read(time, batch.n_given)
        clock.check(times, limit)
        return batch._replace(times=times._replace(values=times.values[batch.seen.rows]))

    def _learn(self, batch: Batch) -> Self:
        with using_cores():  # BLAS's own threads would only slow these small products.
            self._fitted_map = self._stream.given(batch)
        if self._reader.rules_out and not batch.masks_hold:
            self._reader = self._reader.replace(rules_out=False)
        self.total_weight_ = self.n_observations_ = self._stream.n_observations
        return self

    def _wait(self, time: Any) -> Self:
        if time is not None and np.size(time):
            clock = self._timed_clock()
            now = max(clock.now, clock.read(time, 1).values[0])
            self._fitted_map = self._stream.replace(clock=clock.replace(now=now))
        return self

    def _timed_clock(self) -> Clock:
        if (clock := self._stream.clock).kind == "rows":
            raise ValueError(
                "time was given, but no labelled row has had one, so it cannot be placed. Pass "
                "time= to fit or partial_fit too, or leave it out here."
            )
        return clock

    def _at(self, time: Any) -> Self:
        if time is None:
            return self
        check_is_fitted(self)
        twin = copy.copy(self)
        twin._time = time
        return twin

    def _by_time(self, n_rows: int) -> Iterator[tuple[Ints, Self]]:
        """The rows of each horizon, with a copy that predicts so far ahead."""
        clock = self._timed_clock()
        ticks = clock.ticks(clock.read(self._time, n_rows).values - clock.position)
        grades = np.rint(np.log1p(ticks.clip(0)) / self._stream.horizon_step)
        for grade in np.unique(grades):
            ahead = self._stream.replace(ahead=np.expm1(grade * self._stream.horizon_step))
            twin = Fitted(self).with_map(ahead)
            twin._time = None
            yield np.flatnonzero(grades == grade), twin

    def _predict_rows(self, table: NDArray[Any], *, on_host: bool = False) -> Floats:
        if self._time is None:
            return super()._predict_rows(table)
        proba = np.empty((len(table), len(self.classes_)))
        for rows, twin in self._by_time(len(table)):
            proba[rows] = twin._predict_rows(table[rows])
        return proba

    def _draw_blocks(self, table: NDArray[Any], n_draws: Any) -> Iterator[tuple[Any, Floats]]:
        if self._time is None:
            yield from super()._draw_blocks(table, n_draws)
            return
        for rows, twin in self._by_time(len(table)):
            for among, block in twin._draw_blocks(table[rows], n_draws):
                yield rows[among], block

    def _current_map(self, *, on_host: bool = False) -> Map:
        mean = MeanOfFilters(self._stream, self._stream.n_draws)
        return chain(mean, self._smoothing()) if self.smoothing else mean

    def _smoothing(self) -> Map:
        return Smoothing(max(self.total_weight_, self._stream.smoothing_rows), len(self.classes_))
