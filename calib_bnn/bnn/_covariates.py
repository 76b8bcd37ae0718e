"""A calibrator's input with covariates, which it reads as numbers in the same columns."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core import CalibrationSet, PosteriorCalibrator, Record
from calib_bnn._core.maps import Map, MeanOfDraws, chain
from calib_bnn._core.record import transform
from calib_bnn._inputs import covariates as columns
from calib_bnn._inputs.advice import advise, is_wanted
from calib_bnn._inputs.arrays import Array, Flags, Floats, Ints, Namespace, as_numbers, preview
from calib_bnn._inputs.categories import UNSEEN_CATEGORIES, check_categories
from calib_bnn._inputs.labels import check_header_order, headers_of
from calib_bnn._inputs.params import check_choice, draw_seed
from calib_bnn._inputs.weights import read_weights
from calib_bnn.bnn._mixture import Mixture
from calib_bnn.bnn._segment_fit import fit_segments, segmenting_terms
from calib_bnn.bnn._segment_scales import rescale_segments
from calib_bnn.exceptions import AmbiguousScoresWarning, WeakEvidenceWarning

# mc_samples="auto" judges the common curve, and small segments vary far more.
_LEAST_DRAWS = 32
_MANY_CATEGORIES = 100


class Covariate(Record, name="covariate", version=1):
    name: str
    position: int
    kind: str
    categories: tuple[str, ...]
    date_order: str = ""  # of the fit's dates, where they were written as 31/01/2025 is

    def encode(self, table: Any) -> Floats:
        column = columns.column_of(table, self.position)
        if self.kind == "date":
            return columns.encode_dates(column, self.name, self.date_order)
        return columns.encode(column, self.name, self.kind, self.categories)


class TableLayout(Record, name="table_layout", version=1):
    width: int
    covariates: tuple[Covariate, ...]

    def positions(self) -> tuple[Ints, Ints]:
        """Of the scores, and of the covariates."""
        described = np.array([covariate.position for covariate in self.covariates])
        return np.delete(np.arange(self.width), described), described

    def scores(self, table: Any) -> Any:
        """With their headers, which may name the classes."""
        headers = headers_of(table) or range(self.width)
        named = {headers[i]: columns.column_of(table, i) for i in self.positions()[0].tolist()}
        for name, column in named.items():
            if column.dtype.kind not in "iuf" and columns.kind_of(column) != "number":
                raise ValueError(
                    f"X's column {name!r} holds {preview(column[:3])}, which are no scores. List "
                    "it in covariates, or drop it."
                )
        scores = columns.NamedColumns(named)
        return scores if headers_of(table) else as_numbers(scores, "X")

    def encode(self, table: Any) -> Floats:
        """The covariates alone."""
        return np.column_stack([covariate.encode(table) for covariate in self.covariates])

    def check_categories(self, table: Any, encoded: Floats) -> None:
        for one, codes in zip(self.covariates, encoded.T, strict=True):
            if one.kind == "category" and np.any(codes == -1):
                seen = columns.categories_of(columns.column_of(table, one.position))
                check_categories(one.name, seen, one.categories)

    def join(self, scores: Floats, covariates: Floats) -> Floats:
        return np.hstack([scores, covariates])[:, np.argsort(np.concatenate(self.positions()))]

    def around(self, reader: Map) -> Map:
        return _Beside(reader, *self.positions())


class _Beside(Map):
    """From the table to ``[logits, covariates]``."""

    reader: Map
    scores: Ints
    covariates: Ints

    def apply(self, xp: Namespace, table: Array) -> Array:
        logits = self.reader.apply(xp, xp.take(table, self.scores, axis=1))
        covariates = xp.take(table, self.covariates, axis=1)
        return xp.concat([logits, xp.astype(covariates, logits.dtype)], axis=1)


def covariates_of(fitted: Any) -> tuple[Any, ...]:
    """Each with its ``name``, ``position``, ``kind`` and ``categories``."""
    layout = getattr(fitted, "_layout", None)
    return () if layout is None else layout.covariates


def learn_layout(table: Any, wanted: list[Any], is_used: Flags) -> TableLayout:
    positions, headers, found = columns.find_columns(table, wanted), headers_of(table), []
    if len(positions) == table.shape[1]:
        raise ValueError(
            f"All {len(positions)} columns of X are covariates. Put the scores beside them."
        )
    for position in positions:
        column = columns.column_of(table, position)
        kind = "category" if columns.is_coded(table, position) else columns.kind_of(column)
        categories = columns.categories_of(column[is_used]) if kind == "category" else ()
        name = str(headers[position]) if headers else f"x{position}"
        if len(categories) > max(_MANY_CATEGORIES, is_used.sum() / 2):
            advise(
                f"The covariate {name!r} has {len(categories):,} categories in {is_used.sum():,} "
                f"rows, such as {categories[0]!r}, so it can say little. If these are numbers or "
                "dates, convert them from text; otherwise group them.",
                WeakEvidenceWarning,
            )
        order = columns.date_order(column, name) if kind == "date" else ""
        found.append(Covariate(name, position, kind, categories, order))
    return TableLayout(table.shape[1], tuple(found))


class TakesCovariates(PosteriorCalibrator):
    """Where a fit has left a ``_layout``, the map takes ``[logits, covariates]``."""

    _layout: Any = None
    unseen_categories: str

    def _start_fit_beside(
        self, wanted: list[Any], X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> tuple[CalibrationSet, Floats]:
        self._forget_fit()
        check_choice("unseen_categories", self.unseen_categories, UNSEEN_CATEGORIES)
        table = columns.as_table(X)
        is_used = read_weights(sample_weight, table.shape[0]) > 0
        layout = learn_layout(table, wanted, is_used)
        covariates = layout.encode(table)
        data, seen = self._read_rows(layout.scores(table), y, sample_weight, groups, [covariates])
        self._layout, self.n_features_in_ = layout, layout.width
        if (headers := headers_of(table)) and all(isinstance(name, str) for name in headers):
            self.feature_names_in_ = np.array(headers, dtype=object)
        self.categories_ = {
            one.name: list(one.categories) for one in layout.covariates if one.kind == "category"
        }
        return data, covariates[seen.rows]

    def _finish_fit_beside(
        self,
        fit_curve: Callable[[CalibrationSet], MeanOfDraws],
        data: CalibrationSet,
        covariates: Floats,
        *,
        rises: bool,
    ) -> Self:
        is_category = [one.kind == "category" for one in self._layout.covariates]
        terms, has_bias = segmenting_terms(covariates, is_category), self._traits().has_bias
        _, origin = self.score_line_
        scales, scaled = rescale_segments(data, covariates, terms, origin, has_bias=has_bias)
        curve = transform(fit_curve(scaled), Mixture, Mixture.with_draws_by_weight)
        curve = curve.replace(n_draws=max(curve.n_draws, _LEAST_DRAWS))
        seed = draw_seed(self.random_state)
        fitted = fit_segments(
            curve, scaled, covariates, is_category, seed, has_bias=has_bias, rises=rises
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
            check_header_order(scores, self._column_classes().tolist())
        self._judge_kind(scores := as_numbers(scores, "X"))
        covariates = self._layout.encode(table)
        if self.unseen_categories != "common" and is_wanted(AmbiguousScoresWarning):
            self._layout.check_categories(table, covariates)
        return self._layout.join(scores, covariates)

    def _expect_dates(self, orders: list[str]) -> None:
        """After a fit on dates that were read beforehand, say how each covariate's were written."""
        pairs = zip(self._layout.covariates, orders, strict=True)
        covariates = [covariate.replace(date_order=order) for covariate, order in pairs]
        self._layout = self._layout.replace(covariates=covariates)

    def _scores_in(self, table: NDArray[Any]) -> NDArray[Any]:
        return table if self._layout is None else table[:, self._layout.positions()[0]]

    def _logit_blocks(self, scores: NDArray[Any]) -> Iterator[tuple[slice, Floats]]:
        for rows, logits in super()._logit_blocks(self._scores_in(scores)):
            if self._layout is not None:
                logits = np.hstack([logits, scores[rows, self._layout.positions()[1]]])
            yield rows, logits

    def _score_positions(self) -> Ints:
        return super()._score_positions() if self._layout is None else self._layout.positions()[0]

    def _on_columns(self, reader: Map) -> Map:
        return reader if self._layout is None else self._layout.around(reader)
