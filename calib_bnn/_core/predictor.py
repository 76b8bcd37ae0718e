"""Predicting with a fitted map, for one class a row and for several labels alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin

from calib_bnn._core.columns import Columns
from calib_bnn._core.maps import DRAW_ELEMENTS, Map, Opaque
from calib_bnn._core.on_device import BULK_SCORES, JittedInBulk, Resident, in_bulk
from calib_bnn._core.reading import ScoreReader
from calib_bnn._core.serving import remembered
from calib_bnn._devices.threads import for_blocks, using_cores
from calib_bnn._inputs.arrays import CACHE_ELEMENTS, Floats, row_blocks
from calib_bnn._inputs.params import check_count
from calib_bnn._records.record import holds, parts_of
from calib_bnn._records.state import Versioned


class Predictor(ClassifierMixin, Versioned, ABC):
    """A classifier that reads another model's scores, and applies a map to them.

    Its private state is all records. Other objects reach it through ``fitted.Fitted``.
    """

    input_type: str
    input_type_: str
    _reader: ScoreReader
    _fitted_map: Map
    # Only where ``X`` has covariates beside its scores.
    _layout: Any = None

    # Under metadata routing, groups that are meant for a splitter count in here too.
    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    @abstractmethod
    def _read_scores(self, X: ArrayLike, *, reset: bool) -> NDArray[Any]:
        """``X`` as a bare array. Unless ``reset``, its columns are matched to those of the fit."""

    def _check_kind(self, scores: NDArray[Any]) -> None:
        """Refuse new scores that are plainly of another kind than those of the fit."""
        self._reader.check_kind(scores, self.input_type_, self.input_type != "auto")

    def _current_map(self, *, on_host: bool = False) -> Map:
        """The fitted map under the parameters that act after ``fit``. ``on_host`` omits devices."""
        return self._fitted_map

    def _serve(self, current: Map) -> Map:
        """The form in which it predicts. This is made once, and kept while the map is the same."""
        return current.prepared()

    def _table_columns(self) -> Columns:
        if self._layout is None:
            return Columns(self._reader, np.arange(self.n_features_in_), np.arange(0))
        return Columns(self._reader, *self._layout.positions())

    def _jits_bulk(self, current: Map) -> bool:
        return holds(current, JittedInBulk)

    def _predict_rows(self, table: NDArray[Any], *, on_host: bool = False) -> Floats:
        columns, proba = self._table_columns(), np.empty((len(table), len(self.classes_)))
        current, use = self._current_map(on_host=on_host), ""
        if proba.size >= BULK_SCORES and self._jits_bulk(current):
            current, use = in_bulk(current), "bulk"
        key = self._reader, current
        served = remembered(self._fitted_map, key, lambda: self._serve(current), use=use)

        def predict(block: tuple[slice, Floats]) -> None:
            rows, logits = block
            proba[rows] = columns.with_masks(table[rows], served.apply(np, logits))

        n_classes, size = len(self.classes_), CACHE_ELEMENTS
        if proba.size >= BULK_SCORES and (resident := next(parts_of(served, Resident), None)):
            size = resident.call_rows * n_classes
        # A user's estimator may not be safe in threads.
        is_shared = proba.size > size and not holds(served, Opaque)
        with using_cores() if is_shared else nullcontext():
            for_blocks(predict, columns.blocks(table, n_classes, size))
        return proba

    def _draw_blocks(self, table: NDArray[Any], n_draws: Any) -> Iterator[tuple[slice, Floats]]:
        columns = self._table_columns()
        drawn = self._current_map().draws(check_count("n_draws", n_draws))
        for outer, logits in columns.blocks(table, len(self.classes_)):
            for inner in row_blocks(len(logits), n_draws * logits.shape[1], DRAW_ELEMENTS):
                rows = slice(outer.start + inner.start, outer.start + inner.stop)
                yield rows, columns.with_masks(table[rows], drawn.apply(np, logits[inner]))
