"""A search over the BNN's settings that repeats no work."""

from collections.abc import Callable, Sequence
from dataclasses import field
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core import CalibrationSet, PosteriorCalibrator, Traits, with_parameters
from calib_bnn._core.estimator import whole_map
from calib_bnn._core.folds import Folds, adopt, fit_clone
from calib_bnn._core.maps import Map, MeanOfDraws
from calib_bnn._core.reading import ScoreReader
from calib_bnn._core.search import SearchCalibrator
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import check_count, check_number
from calib_bnn._records.record import transform
from calib_bnn._records.state import with_default_calibrator
from calib_bnn.bnn._draw_count import log_loss_by_draws
from calib_bnn.bnn._estimator import BNNCalibrator
from calib_bnn.bnn._parameters import check_widths, is_symmetric, traits_for
from calib_bnn.bnn._placing import build_of
from calib_bnn.bnn._symmetric import keeping_masks


@with_parameters
class BNNCalibratorCV(SearchCalibrator, PosteriorCalibrator):
    """A :class:`BNNCalibrator` whose β, widths and number of draws are chosen by log loss.

    It scores the same grid as ``GridSearchCV`` with far less work: all values of β train together
    under ``vmap``, and every number of draws is scored from one fit.

    Parameters
    ----------
    calibrator : BNNCalibrator, optional
        Gives every setting that the grid does not, such as ``architecture`` or ``device``. Its
        parameters can be set even where it is None, as in ``calibrator__max_iter``.
    betas : sequence of float, default=(0.25, 0.5, 1.0)
    hidden_layer_sizes : sequence of tuples, default=((16,), (64,))
    mc_samples : sequence of int, default=(8, 16, 32, 64)
        The grid.
    cv : int, splitter or iterable of splits, default=3
        An integer means shuffled, stratified folds.
    {parallel}
    {smoothing}
    {reading}
    random_state : int, RandomState or None, default=None
        Seeds the folds, and the network unless ``calibrator`` has its own seed.

    Attributes
    ----------
    best_params_ : dict
        The chosen ``beta``, ``hidden_layer_sizes`` and ``mc_samples``.
    best_score_ : float
        Their mean negated log loss over the folds.
    cv_results_ : dict
        The columns ``params``, ``mean_test_score`` and ``std_test_score``, as in ``GridSearchCV``.
    elbo_curve_ : ndarray of shape (steps,)
        The ELBO curve of the final fit.

    Examples
    --------
    >>> from calib_bnn import BNNCalibratorCV
    >>> search = BNNCalibratorCV(betas=[0.5, 1.0], hidden_layer_sizes=[(64,)], random_state=0)
    >>> search = search.fit([4.0] * 100 + [-4.0] * 100, [1] * 80 + [0] * 100 + [1] * 20)
    >>> len(search.cv_results_["params"])
    8
    """

    calibrator: BNNCalibrator | None = field(default=None, kw_only=False)
    betas: Sequence[float] = (0.25, 0.5, 1.0)
    hidden_layer_sizes: Sequence[Sequence[int]] = ((16,), (64,))
    mc_samples: Sequence[int] = (8, 16, 32, 64)
    cv: Any = 3

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Setting ``calibrator__name`` brings the default calibrator into being."""
        return super().set_params(**with_default_calibrator(self, params, BNNCalibrator))

    def _search(self, folds: Folds, seed: int) -> Map:
        betas = _check_grid("betas", self.betas, check_number)
        widths = _check_grid("hidden_layer_sizes", self.hidden_layer_sizes, check_widths)
        counts = _check_grid("mc_samples", self.mc_samples, check_count)
        template = self._adopt(self._template(), seed)

        task = partial(_score_grid, template, betas, counts)
        losses = np.array(folds.run(task, widths, self.n_jobs, self.verbose))
        # From (widths, folds, betas, counts) to a row for each fold, in the order of the grid.
        scores = -losses.transpose(1, 2, 0, 3).reshape(len(folds.weights), -1)
        names = ("beta", "hidden_layer_sizes", "mc_samples")
        grid = [dict(zip(names, values, strict=True)) for values in product(betas, widths, counts)]
        # With nothing held out, the strongest prior on the first network is the safest.
        simplest = dict(zip(names, (max(betas), widths[0], max(counts)), strict=True))
        best = int(scores.mean(axis=0).argmax()) if folds.holds_out() else grid.index(simplest)
        self.cv_results_ = {
            "params": grid,
            "mean_test_score": scores.mean(axis=0),
            "std_test_score": scores.std(axis=0),
        }
        self.best_params_, self.best_score_ = dict(grid[best]), float(scores[:, best].mean())
        final = fit_clone(template.set_params(**grid[best]), folds.data)
        self.elbo_curve_ = final.elbo_curve_
        return whole_map(final, on_host=True)

    def _chosen_traits(self) -> Traits:
        return traits_for(self._template().get_params(), len(self.classes_))

    def _template(self) -> BNNCalibrator:
        if not isinstance(self.calibrator, BNNCalibrator | None):
            raise ValueError(
                f"calibrator must be a BNNCalibrator or None; got {self.calibrator!r}."
            )
        return self.calibrator or BNNCalibrator()

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        reader = super()._learn_reader(scores)
        return (
            keeping_masks(reader)
            if is_symmetric(self._template().get_params(), len(self.classes_))
            else reader
        )

    def _current_map(self, *, on_host: bool = False) -> Map:
        device = "cpu" if on_host else getattr(self.calibrator, "device", "auto")
        place = partial(
            build_of(self._fitted_map).on_device, device=device, n_classes=len(self.classes_)
        )
        # The map starts with the chosen calibrator's reader, which stays on the host.
        return transform(self._fitted_map, MeanOfDraws, place)


def _check_grid(name: str, values: Any, check: Callable[[str, Any], Any]) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
        raise ValueError(f"{name} must be a list of values to try; got {values!r}.")
    return [check(f"Each of {name}", value) for value in values]


def _score_grid(
    template: BNNCalibrator,
    betas: list[float],
    counts: list[int],
    widths: tuple[int, ...],
    train: CalibrationSet,
    test: CalibrationSet,
) -> list[Floats]:
    """The held-out log loss of each β (rows) and each number of draws (columns)."""
    model = adopt(template, hidden_layer_sizes=widths, weight_type=train.weight_type)
    return [
        log_loss_by_draws(fitted, test, counts) for fitted in model._fit_each_beta(train, betas)
    ]
