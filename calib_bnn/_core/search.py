"""The base of calibrators that choose among other calibrators by cross-validation."""

from abc import abstractmethod
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._core.estimator import Calibrator
from calib_bnn._core.folds import Folds, adopt, deal_folds, split_weights
from calib_bnn._core.maps import Map
from calib_bnn._core.orientation import Traits, orient
from calib_bnn._core.parameter_docs import with_shared_docs
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.arrays import Seed
from calib_bnn._inputs.covariates import listed
from calib_bnn._inputs.params import check_count, draw_seed
from calib_bnn._records.state import with_parameters


@with_parameters
class SearchCalibrator(Calibrator):
    """A subclass implements ``_search``. Its inner calibrators see logits and column indices."""

    _bytes_per_score = 16

    cv: Any = 5
    n_jobs: int | None = None
    verbose: bool = False
    random_state: Seed = None

    @abstractmethod
    def _search(self, folds: Folds, seed: int) -> Map:
        """Compare the candidates on the folds, then fit the choice, smoothed, on all their rows."""

    @abstractmethod
    def _chosen_traits(self) -> Traits:
        """Those of the choice, which has applied the rules that follow from them."""

    @with_shared_docs
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Cross-validate the candidates, then fit the choice on all rows.

        Parameters
        ----------
        {rows}
        {groups}
        """
        data, seen, _ = self._read_rows(X, y, sample_weight, groups)
        if isinstance(self.cv, Integral):
            return self._finish_fit(self._fit(data), data)
        folds = Folds(data, split_weights(self.cv, data, seen.rows, X, y, groups))
        return self._finish_fit(self._search(folds, draw_seed(self.random_state)), data)

    def _fit(self, data: CalibrationSet) -> Map:
        seed = draw_seed(self.random_state)
        n_folds = check_count("cv", self.cv, minimum=2)
        return self._search(deal_folds(data, n_folds, seed), seed)

    def _traits(self) -> Traits:
        # Until the choice is made, some candidate may have a bias.
        return self._chosen_traits() if self.__sklearn_is_fitted__() else Traits(has_bias=True)

    def _suit_to_method(self, data: CalibrationSet, scores: NDArray[Any]) -> CalibrationSet:
        return data  # Each candidate applies its own rules.

    def _finish_fit(self, fitted: Map, data: CalibrationSet) -> Self:
        # The warnings come from here, where the form of the user's columns is known.
        traits, reading = self._chosen_traits(), self._reading(self.n_features_in_)
        orient(data, traits, type(self).__name__, reading)
        self._fitted_map = fitted
        return self

    def _adopt(self, template: Any, seed: int) -> Any:
        """A clone that reads this calibrator's logits, with its smoothing and seed."""
        if listed(getattr(template, "covariates", None)):
            raise ValueError(
                f"{type(self).__name__} reads scores alone, but holds a calibrator with "
                "covariates. Fit that calibrator itself, or search over it with GridSearchCV."
            )
        classes = np.arange(len(self.classes_))
        return adopt(template, seed, input_type="logits", classes=classes, smoothing=self.smoothing)
