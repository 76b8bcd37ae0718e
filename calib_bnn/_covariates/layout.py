"""Which columns of a table are covariates, and how each is read as numbers."""

from typing import Any

import numpy as np

from calib_bnn._core import Record
from calib_bnn._inputs import covariates as columns
from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Flags, Floats, Ints, as_numbers, preview
from calib_bnn._inputs.categories import check_categories
from calib_bnn._inputs.labels import headers_of
from calib_bnn.exceptions import WeakEvidenceWarning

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
