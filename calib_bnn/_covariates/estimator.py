"""A calibrator's input with covariates, which it reads as numbers in the same columns."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core import CalibrationSet, PosteriorCalibrator
from calib_bnn._core.estimator import Intake
from calib_bnn._core.maps import MeanOfDraws, chain
from calib_bnn._covariates.effects_fit import fit_segments, segmenting_terms
from calib_bnn._covariates.layout import learn_layout
from calib_bnn._covariates.scales import rescale_segments
from calib_bnn._inputs import covariates as columns
from calib_bnn._inputs.advice import is_wanted
from calib_bnn._inputs.arrays import Floats, as_numbers, preview
from calib_bnn._inputs.categories import UNSEEN_CATEGORIES
from calib_bnn._inputs.labels import check_header_order, headers_of
from calib_bnn._inputs.params import check_choice, draw_seed
from calib_bnn._inputs.weights import read_weights

# mc_samples="auto" judges the common curve, and small segments vary far more.
_LEAST_DRAWS = 32


class TakesCovariates(PosteriorCalibrator):
    """Where a fit has left a ``_layout``, the map takes ``[logits, covariates]``."""

    covariates: Sequence[str | int] | None
    unseen_categories: str

    def _read_rows(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, beside: Sequence[Floats] = ()
    ) -> Intake:
        if not (wanted := columns.listed(self.covariates)):
            return super()._read_rows(X, y, sample_weight, groups, beside)
        self._forget_fit()
        check_choice("unseen_categories", self.unseen_categories, UNSEEN_CATEGORIES)
        table = columns.as_table(X)
        is_used = read_weights(sample_weight, table.shape[0]) > 0
        layout = learn_layout(table, wanted, is_used)
        covariates = layout.encode(table)
        intake = super()._read_rows(layout.scores(table), y, sample_weight, groups, [covariates])
        self._layout, self.n_features_in_ = layout, layout.width
        if (headers := headers_of(table)) and all(isinstance(name, str) for name in headers):
            self.feature_names_in_ = np.array(headers, dtype=object)
        self.categories_ = {
            one.name: list(one.categories) for one in layout.covariates if one.kind == "category"
        }
        return intake._replace(covariates=covariates[intake.seen.rows])

    def _finish_fit_beside(
        self,
        fit_curve: Callable[[CalibrationSet], MeanOfDraws],
        data: CalibrationSet,
        covariates: Floats,
        *,
        rises: bool,
    ) -> Self:
        kinds = [one.kind for one in self._layout.covariates]
        terms, has_bias = segmenting_terms(covariates, kinds), self._traits().has_bias
        _, origin = self.score_line_
        scales, scaled = rescale_segments(data, covariates, terms, origin, has_bias=has_bias)
        curve = fit_curve(scaled)
        curve = curve.replace(n_draws=max(curve.n_draws, _LEAST_DRAWS))
        seed = draw_seed(self.random_state)
        fitted = fit_segments(
            curve, scaled, covariates, kinds, seed, has_bias=has_bias, rises=rises
        )
        fitted = fitted.replace(source=chain(*scales, fitted.source))
        if self.smoothing and has_bias:
            inputs = np.hstack([data.logits, covariates])
            self._keep_rare_rates(chain(fitted, self._smoothing()), data, inputs)
        self._fitted_map = fitted
        return self

    def _read_scores(self, X: Any, *, reset: bool) -> NDArray[Any]:
        if self._layout is None:
            return super()._read_scores(X, reset=reset)
        table, names = columns.as_table(X), list(getattr(self, "feature_names_in_", ()))
        if (headers := headers_of(table)) != names and set(headers) == set(names):
            ordered = {name: columns.column_of(table, headers.index(name)) for name in names}
            table = columns.NamedColumns(ordered)
        if table.shape[1] != self._layout.width or (names and headers_of(table) not in (names, [])):
            raise ValueError(
                f"X has the columns {preview(headers_of(table) or range(table.shape[1]))}, but fit "
                f"saw {preview(names or range(self._layout.width))}. Pass the scores and the "
                "covariates in that order."
            )
        scores = self._layout.scores(table)
        if self.classes is None:
            check_header_order(scores, self._reader.in_column_order(self.classes_).tolist())
        scores = as_numbers(scores, "X")
        self._check_kind(scores)
        covariates = self._layout.encode(table)
        if self.unseen_categories != "common" and is_wanted("categories"):
            self._layout.check_categories(table, covariates)
        return self._layout.join(scores, covariates)
