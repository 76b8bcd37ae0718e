"""From all the columns of ``X`` to what a fitted map takes: ``[logits, covariates]``."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core.maps import Map, chain
from calib_bnn._core.numerics import by_column
from calib_bnn._core.reading import RuleOut, ScoreReader
from calib_bnn._inputs.arrays import CACHE_ELEMENTS, Array, Floats, Ints, Namespace, row_blocks
from calib_bnn._records.record import Record


class Columns(Record):
    """A reader of scores, and where the scores and the covariates stand in ``X``."""

    reader: ScoreReader
    scores: Ints
    covariates: Ints

    def scores_in(self, table: NDArray[Any]) -> NDArray[Any]:
        return table[:, self.scores] if len(self.covariates) else table

    def blocks(
        self, table: NDArray[Any], n_outputs: int, elements: int = CACHE_ELEMENTS
    ) -> Iterator[tuple[slice, Floats]]:
        """What the map takes, a block of checked rows at a time."""
        for rows in row_blocks(len(table), n_outputs, elements):
            logits = self.reader.logits(self.scores_in(table[rows]), rows.start)
            logits = by_column(np, np.ascontiguousarray(logits, dtype=np.float64))
            if len(self.covariates):
                logits = np.hstack([logits, table[rows, self.covariates]])
            yield rows, logits

    def with_masks(self, table: NDArray[Any], proba: Floats) -> Floats:
        """The map's result for these rows, with 0 for each masked class."""
        return self._rule_out(chain()).mend(np, table, proba) if self.reader.rules_out else proba

    def before(self, fitted: Map, *on_logits: Map) -> Map:
        """One map that does all of the above. ``on_logits`` follow the reader."""
        first: Map = chain(self.reader, *on_logits) if on_logits else self.reader
        if len(self.covariates):
            first = _Beside(first, self.scores, self.covariates)
        whole = chain(first, fitted)
        return self._rule_out(whole) if self.reader.rules_out else whole

    def _rule_out(self, inner: Map) -> RuleOut:
        order = self.reader.column_order
        columns = self.scores if order is None else self.scores[order]
        return RuleOut(inner, columns, self.reader.mask_below)


class _Beside(Map):
    reader: Map
    scores: Ints
    covariates: Ints

    def apply(self, xp: Namespace, table: Array) -> Array:
        logits = self.reader.apply(xp, xp.take(table, self.scores, axis=1))
        covariates = xp.take(table, self.covariates, axis=1)
        return xp.concat([logits, xp.astype(covariates, logits.dtype)], axis=1)
