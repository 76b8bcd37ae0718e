"""The flagship calibrator."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._core import CalibrationSet, Traits, with_parameters
from calib_bnn._core.estimator import check_fit_memory
from calib_bnn._core.maps import KeepTop, Map, MeanOfDraws, ScoreLine, Smoothing, chain
from calib_bnn._core.on_device import OnDevice
from calib_bnn._core.parameter_docs import with_shared_docs
from calib_bnn._core.reading import ScoreReader
from calib_bnn._covariates.estimator import TakesCovariates
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.labels import encode_labels, read_labels
from calib_bnn._inputs.params import check_count, draw_seed, is_auto
from calib_bnn._records.record import holds, parts_of, transform
from calib_bnn.bnn._draw_count import draws_by_error, draws_by_validation
from calib_bnn.bnn._fitting import fit_each_beta, fit_posterior
from calib_bnn.bnn._inspection import describe_posterior
from calib_bnn.bnn._mixture import Mixture
from calib_bnn.bnn._monotone import Rising
from calib_bnn.bnn._parameters import check_parameters, is_symmetric, traits_for
from calib_bnn.bnn._placing import build_of
from calib_bnn.bnn._symmetric import OnOffer, keeping_masks
from calib_bnn.bnn._table import logits_by_margin, tabulate
from calib_bnn.exceptions import NoEffectWarning

_LEARNED_SMOOTHING_ROWS = 9999.0


@with_parameters
class BNNCalibrator(TakesCovariates):
    """A Bayesian neural network that turns a classifier's scores into calibrated probabilities.

    By default it weighs nested members, from the scores as they are to a whole network, by how
    well each predicts rows that it has not seen. So it needs no tuning. With any setting of the
    hidden layers or of their training, it is that one network instead, fitted to all the rows.
    :doc:`/bnn` explains it, and lists what each ``"auto"`` means.

    Parameters
    ----------
    architecture : {"structured", "mlp"}, default="structured"
        ``"mlp"`` is a plain ReLU network from logits to logits, as published.
    prior : {"learned", "generic"}, default="learned"
        ``"learned"`` knows how other classifiers go wrong, which helps most on few rows.
        ``"generic"`` only starts at temperature scaling. ``"mlp"`` ignores it.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        Main network's widths; with ``preserve_accuracy`` or ``symmetric``, of the slope network.
    beta : float or "auto", default="auto"
        Weight of the KL term. 0 removes the prior, which leaves a far narrower posterior.
    kl_scale : {"rows", "none"}, default="rows"
        ``"rows"`` divides the KL term by the number of rows, so that ``beta=1`` is the ELBO.
    prior_scale : float or "auto", default="auto"
        Deviation of the prior. In the structured network, a number replaces the deviations that
        are otherwise learned by empirical Bayes, but for those of the learned prior's last layer.
    kl_warmup : float or "auto", default="auto"
        Share of the steps over which ``beta`` rises from 0.
    mc_samples : int or "auto", default=32
        About how many weight draws a prediction averages. It can be changed after ``fit``.
        ``"auto"`` takes the least number beyond which the log loss on ``X_val`` stops improving or,
        without validation rows, the least whose Monte Carlo error adds under 0.1% to the log loss.
    mc_samples_train : int or "auto", default="auto"
        Draws in each training step.
    sampling : {"auto", "weights", "local"}, default="auto"
        What training draws: the weights, or each row's pre-activations.
    loss : {"log_loss", "brier"}, default="log_loss"
        The data term of the objective.
    mmce_weight : float, default=0.0
        Weight of each batch's maximum mean calibration error, added to the objective.
    preserve_accuracy : bool, default=False
        Keep the order of the classes in every row, so that no predicted class changes.
    monotone : bool, default=False
        For two classes: in every draw, a higher score never gets a lower probability.
    symmetric : bool or "auto", default="auto"
        Treat all classes alike, so that the size does not grow with K: for vocabularies and for
        multiple choice. A logit of minus infinity marks an option that is not on offer, which gets
        exactly 0. ``"auto"`` is True above 2,000 classes. See :doc:`/language_models`.
    covariates : list of str or int, optional
        Columns of ``X``, by name or position, that are no scores but describe the row: numbers,
        dates or categories. They shift and tilt the curve; see :doc:`/covariates`.
    unseen_categories : {"auto", "common"}, default="auto"
        A new category gets the common curve. ``"auto"`` refuses one that only respells a known one,
        and a batch of several of which none is known. It can be changed after ``fit``.
    max_iter, batch_size : int or "auto", default="auto"
        Optimiser steps (not epochs), and rows in each.
    learning_rate : float or "auto", default="auto"
        Adam's peak rate.
    device : str, default="auto"
        ``"auto"`` fits on ``jax.default_device``, and predicts large batches there; without JAX it
        predicts with NumPy, as ``"cpu"`` always does.
        ``"gpu"``, ``"gpu:1"`` or ``"cpu:0"`` trains and predicts there with JAX, and ``"gpu:all"``
        shares the rows among all such devices.
    verbose : bool, default=False
        Show each member as it is judged, and training's progress bar, on standard error.
    smoothing : bool, default=True
        Mix the output with the uniform distribution by ``1 / (n + 1)``; under the learned prior,
        by 1e-4 at most.
    {reading}
    random_state : int, RandomState or None, default=None
        Seeds training and the draws at prediction.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The sorted labels, which order the probability columns.
    input_type_ : str
        How the scores are read.
    member_weights_ : dict
        The weights of ``"identity"``, ``"temperature"``, ``"last_layer"`` and ``"network"``.
    held_out_log_loss_ : dict
        For each member that was tried, its log loss on rows that it was not fitted to.
    prior_ : str
        The prior that was used.
    symmetric_ : bool
        Whether the classes are treated alike.
    categories_ : dict
        With ``covariates``: each categorical one's values, in the order of an export's codes.
    smoothing_rows_ : float
        The n of the uniform mix.
    elbo_curve_ : ndarray of shape (steps,)
        The objective per row (higher is better) on each step's batch, at the full ``beta_``: the
        mean over the folds' networks.
    n_iter_ : int
        Steps taken. Where no network is trained, these are the last layer's few steps of Newton's
        method, and ``hidden_layer_sizes_`` is empty.
    hidden_layer_sizes_, beta_, kl_warmup_, sampling_, mc_samples_train_, max_iter_, batch_size_, \
learning_rate_
        The settings, with each ``"auto"`` resolved.

    Examples
    --------
    >>> from calib_bnn import BNNCalibrator
    >>> margins = [4.0] * 100 + [-4.0] * 100  # 98% sure, but right 8 times in 10
    >>> labels = [1] * 80 + [0] * 100 + [1] * 20
    >>> calibrator = BNNCalibrator(random_state=0).fit(margins, labels)
    >>> calibrator.predict_proba([4.0]).round(1)
    array([[0.2, 0.8]])
    """

    architecture: str = "structured"
    prior: str = "learned"
    hidden_layer_sizes: Sequence[int] | str = "auto"
    beta: float | str = "auto"
    kl_scale: str = "rows"
    prior_scale: float | str = "auto"
    kl_warmup: float | str = "auto"
    mc_samples: int | str = 32
    mc_samples_train: int | str = "auto"
    sampling: str = "auto"
    loss: str = "log_loss"
    mmce_weight: float = 0.0
    preserve_accuracy: bool = False
    monotone: bool = False
    symmetric: bool | str = "auto"
    covariates: Sequence[str | int] | None = None
    unseen_categories: str = "auto"
    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: float | str = "auto"
    device: str = "auto"
    verbose: bool = False

    @with_shared_docs
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the posterior from rows that the scoring model was not trained on.

        Parameters
        ----------
        {rows}
        X_val, y_val : array-like, optional
            Further scores and labels, on which ``mc_samples="auto"`` chooses.
        {groups}
        """
        data, _, covariates = self._read_rows(X, y, sample_weight, groups)
        fit_curve = partial(self._fit, validation=self._read_validation(X_val, y_val))
        if covariates is None:
            return self._finish_fit(fit_curve(data), data)

        def fit_equal_draws(rows: CalibrationSet) -> MeanOfDraws:
            return transform(fit_curve(rows), Mixture, Mixture.with_draws_by_weight)

        return self._finish_fit_beside(fit_equal_draws, data, covariates, rises=self.monotone)

    @property
    def posterior_(self) -> dict[str, dict[str, tuple[Floats, Floats]]]:
        """Read-only: ``{member: {block: (mean, deviation)}}``; see :ref:`looking-inside`."""
        return describe_posterior(self._fitted_map)

    @property
    def mc_samples_(self) -> int:
        """The number of draws that a prediction averages now."""
        chosen: Any = self._fitted_map.averaged_draws()
        return chosen if is_auto(self.mc_samples) else check_count("mc_samples", self.mc_samples)

    def _is_symmetric(self, n_classes: int) -> bool:
        return is_symmetric(self.get_params(), n_classes)

    def _check_size(self, n_rows: int, n_classes: int) -> None:
        # Short lists take next to no room.
        check_fit_memory(self, n_rows, n_classes, 4 if self._is_symmetric(n_classes) else 16)

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        reader = super()._learn_reader(scores)
        return keeping_masks(reader) if self._is_symmetric(len(self.classes_)) else reader

    def _traits(self) -> Traits:
        return traits_for(self.get_params(), len(self.classes_))

    def _read_validation(
        self, X_val: ArrayLike | None, y_val: ArrayLike | None
    ) -> CalibrationSet | None:
        if X_val is None and y_val is None:
            return None
        if X_val is None or y_val is None:
            raise ValueError("Only one of X_val and y_val was given. Pass both, or neither.")
        if not is_auto(self.mc_samples):
            message = "X_val and y_val have no effect unless mc_samples='auto'."
            warnings.warn(message, NoEffectWarning, stacklevel=3)
        logits = self._reader.logits(
            self._table_columns().scores_in(self._read_scores(X_val, reset=False))
        )
        labels = encode_labels(read_labels(y_val, len(logits), "y_val"), self.classes_, "y_val")
        return CalibrationSet(logits, labels, np.ones(len(labels)))

    def _fit(self, data: CalibrationSet, validation: CalibrationSet | None = None) -> MeanOfDraws:
        params = self.get_params()
        given = check_parameters(params)
        self._note_design()
        uniform_share = self.smoothing / (self.smoothing_rows_ + 1)
        seed = draw_seed(self.random_state)
        fit = fit_posterior(data, self._to_given(), params, given, uniform_share, seed)
        for name, value in fit.settings._asdict().items():
            setattr(self, f"{name}_", value)
        self.elbo_curve_, self.n_iter_ = fit.elbo_curve.copy(), max(len(fit.elbo_curve), 1)
        self.member_weights_, self.held_out_log_loss_ = fit.member_weights, fit.held_out_log_loss
        if not is_auto(self.mc_samples):
            return fit.mean.replace(n_draws=int(self.mc_samples))
        served = self._smoothed(fit.mean)
        if validation is None:
            return fit.mean.replace(n_draws=draws_by_error(served, data))
        return fit.mean.replace(n_draws=draws_by_validation(served, validation))

    def _fit_each_beta(self, rows: CalibrationSet, betas: Sequence[float]) -> list[Map]:
        """For the search: from logits to probabilities under each β, all trained together."""
        given = check_parameters(params := self.get_params())
        data = self._read_rows(rows.logits, rows.labels, rows.weights, rows.groups).data
        self._note_design()
        settings = [given | {"beta": beta} for beta in betas]
        fits = fit_each_beta(data, params, settings, draw_seed(self.random_state))
        return [chain(self._reader, self._smoothed(fit.mean)) for fit in fits]

    def _to_given(self) -> ScoreLine | None:
        """From the logits that the map sees to the scores as given, for the rows as drawn."""
        slope, offsets = self.score_line_
        if slope == 1 and not offsets.any():
            return None
        return ScoreLine(1 / slope, -offsets / slope - np.log(self._factors()))

    def _note_design(self) -> None:
        is_learned = (self.architecture, self.prior) == ("structured", "learned")
        self.symmetric_ = self._is_symmetric(len(self.classes_))
        self.prior_ = "learned" if is_learned else "generic"
        # The learned prior's posterior already allows for few rows.
        self.smoothing_rows_ = max(self.total_weight_, _LEARNED_SMOOTHING_ROWS * is_learned)

    def _smoothing(self) -> Map:
        return Smoothing(self.smoothing_rows_, len(self.classes_))

    def _smoothed(self, fitted: Map) -> Map:
        if self.symmetric_:
            return OnOffer(fitted, self.smoothing / (self.smoothing_rows_ + 1))
        return super()._smoothed(fitted)

    def _current_map(self, *, on_host: bool = False) -> Map:
        current = self._smoothed(self._fitted_map.replace(n_draws=self.mc_samples_))
        build = build_of(self._fitted_map)
        # Without a network, covariates and class factors may still change the top class.
        if build.keeps_order and (build.has_networks or not self._traits().has_bias):
            current = KeepTop(current)
        return current if on_host else build.on_device(current, self.device, len(self.classes_))

    def _is_curve(self, current: Map) -> bool:
        """Whether the prediction depends on one number, and so can be read from a table."""
        on_one_score = self.n_features_in_ == 1 or self._reader.input_type == "probabilities"
        has_two = len(self.classes_) == 2 and self._layout is None
        return has_two and (on_one_score or holds(current, Rising)) and not holds(current, OnDevice)

    def _jits_bulk(self, current: Map) -> bool:
        return super()._jits_bulk(current) and not self._is_curve(current)

    def _serve(self, current: Map) -> Map:
        if not self._is_curve(current):
            return super()._serve(current)
        reads_margin = holds(current, Rising)
        path = logits_by_margin(None if reads_margin else self._reader)
        mean = next(parts_of(current, MeanOfDraws))
        tells_zeros = self.n_features_in_ == 2 and not reads_margin
        table = tabulate(super()._serve(mean), path, tells_zeros=tells_zeros)
        return transform(current, MeanOfDraws, lambda _: table).prepared()
