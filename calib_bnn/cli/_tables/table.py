"""What every kind of table file offers: named columns, and its rows in batches."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib_bnn._inputs.arrays import Ints
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._tables.refusals import InputError, check_width


class RowBatch(NamedTuple):
    rows: Ints  # as the user counts them: the line of a text file, or from 1
    columns: list[pa.Array]
    stored: pa.RecordBatch | None = None  # as a Parquet file has them


def tidy(text: str) -> str:
    """Text without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", text)).split())


def _spellings(name: str) -> list[tuple[int, str]]:
    """A name as it was typed, in any letter case, and as its letters and digits alone."""
    typed = tidy(name)
    # A hyphen or a point joins words only after a letter: -1 is not 1, nor is 1.0 10.
    bare = re.sub(r"^# |(?<=[^\W\d_])[.-]|[\s_()%]", "", typed.casefold())
    return [(level, text) for level, text in enumerate([typed, typed.casefold(), bare]) if text]


class NameIndex:
    """Finds a name as it was typed, or else in another letter case or with other spacing."""

    def __init__(self, names: Iterable[str]) -> None:
        self._positions: dict[tuple[int, str], list[int]] = {}
        for position, name in enumerate(names):
            for spelling in _spellings(name):
                self._positions.setdefault(spelling, []).append(position)

    def find(self, name: str) -> list[int]:
        return next(filter(None, map(self._positions.get, _spellings(name))), [])


@dataclass
class Table:
    """Named columns of equal length. Without a header, the names are positions from 0."""

    name: str
    names: list[str]
    n_rows: int  # an estimate, for text
    has_header: bool
    read: Callable[[], Iterator[RowBatch]]
    notes: list[str] = field(default_factory=list)  # what was assumed in opening it
    origins: list[int] = field(default_factory=list)  # the stored column that each comes from
    headers: list[str] = field(default_factory=list)  # as typed, where that may differ from a name

    def __post_init__(self) -> None:
        check_width(self.name, len(self.names))
        self._index = NameIndex(self.names)
        self._gathered: dict[int, tuple[Ints, pa.Array]] = {}

    def batches(self) -> Iterator[RowBatch]:
        """Every row from the first, in batches that are never empty."""
        with reading(self.name):
            yield from (batch for batch in self.read() if batch.rows.size)

    @cached_property
    def first_batch(self) -> RowBatch:
        for batch in self.batches():
            return batch
        raise InputError(f"{self.name} has no rows of data.")

    def gather(self, columns: Sequence[int]) -> RowBatch:
        """All the rows of these columns in one batch. Each is read from the file only once."""
        if unread := sorted(set(columns).difference(self._gathered)):
            parts = []
            for batch in self.batches():
                self.check_lists(batch, unread)
                parts.append([batch.rows, *(batch.columns[column] for column in unread)])
            row_pieces, *cells = zip(*parts, strict=True)
            rows = np.concatenate(row_pieces)
            for column, pieces in zip(unread, cells, strict=True):
                self._gathered[column] = rows, pa.concat_arrays(pieces)
        whole = [self._gathered[c][1] if c in columns else pa.nulls(0) for c in self.others()]
        return RowBatch(self._gathered[columns[0]][0], whole)

    def find(self, name: str) -> int | None:
        found = self._index.find(name)
        if len(found) > 1:
            raise InputError(
                f"{self.name} has {len(found)} columns named {quote(name)} (columns "
                f"{listing(str(column + 1) for column in found)}). Rename all but one."
            )
        if not found and not self.has_header and name == "-1":
            return len(self.names) - 1
        return found[0] if found else None

    def require(self, name: str, option: str) -> int:
        if (column := self.find(name)) is None:
            raise InputError(
                f"{self.name} has no column {quote(name)} for {option}. Its columns"
                f"{'' if self.has_header else ', which have no header,'} are "
                f"{self.quote(self.others())}."
            )
        return column

    def others(self, *columns: int) -> list[int]:
        """Every column but these."""
        return sorted(set(range(len(self.names))).difference(columns))

    def quote(self, columns: Sequence[int]) -> str:
        return listing(quote(self.names[column]) for column in columns)

    def split_lists(self, columns: Sequence[int]) -> list[int]:
        """The stored lists that some of these columns are parts of."""
        if (stored := self.first_batch.stored) is None:
            return []
        names = stored.schema.names
        return sorted({self.origins[c] for c in columns if self.names[c] != names[self.origins[c]]})

    def misfits(self, batch: RowBatch, origin: int) -> Ints:
        """The rows in which a stored list has not as many values as it has columns."""
        assert batch.stored is not None
        lengths = pc.list_value_length(batch.stored[origin]).fill_null(0).to_numpy()
        return batch.rows[lengths != self.origins.count(origin)]

    def check_lists(self, batch: RowBatch, columns: Sequence[int]) -> None:
        """Refuse these columns if they are split from lists, and a row's list does not fit them."""
        for origin in self.split_lists(columns):
            for row in self.misfits(batch, origin):
                cause = f"the list has not the {self.origins.count(origin)} scores of the others."
                raise self.cell_error(row, self.origins.index(origin), cause)

    def cell_error(self, row: int, column: int, cause: str) -> InputError:
        return InputError(f"{self.name}, row {row}, column {quote(self.names[column])}: {cause}")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Damage can surface as any error of zipfile, gzip, a codec, NumPy or Arrow."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} cannot be read ({type(error).__name__}: {str(error).strip()}). If it is "
            "truncated or damaged, export it again."
        ) from error
