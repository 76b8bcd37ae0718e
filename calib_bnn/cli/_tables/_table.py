"""What every kind of input file offers."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from calib_bnn._inputs.types import Ints
from calib_bnn.cli._console import InputError, listing, quote
from calib_bnn.cli._limits import MAX_COLUMNS

# About 8 MB of float64.
BLOCK_CELLS = 1 << 20


class Block(NamedTuple):
    rows: Ints  # as the user counts them: the line of a text file, or from 1
    columns: list[pa.Array]


def tidy(text: str) -> str:
    """Text without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", text)).split())


def _letters_and_digits(name: str) -> str:
    # A hyphen or a point joins words only after a letter: -1 is not 1, nor is 1.0 10.
    return re.sub(r"(?<=[^\W\d_])[.-]|[\s_()%]", "", tidy(name).casefold())


_NAME_KEYS: list[Callable[[str], str]] = [
    tidy,
    lambda name: tidy(name).casefold(),
    _letters_and_digits,
]


class NameIndex:
    """Finds a name as it was typed, or else in another letter case or with other spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self._levels: list[dict[str, list[int]]] = [{} for _ in _NAME_KEYS]
        for key, level in zip(_NAME_KEYS, self._levels, strict=True):
            for position, name in enumerate(names):
                level.setdefault(key(name), []).append(position)

    def find(self, name: str) -> list[int]:
        for key, level in zip(_NAME_KEYS, self._levels, strict=True):
            if key(name) and key(name) in level:
                return level[key(name)]
        return []


class Table(ABC):
    """Named columns of equal length. Without a header, the names are positions from 0."""

    def __init__(self, name: str, names: list[str], n_rows: int, *, has_header: bool) -> None:
        if len(names) > MAX_COLUMNS:
            raise too_wide(name, len(names))
        self.name = name
        self.names = names
        self.n_rows = n_rows  # an estimate, for text
        self.has_header = has_header
        self.notes: list[str] = []
        self._index = NameIndex(names)

    @abstractmethod
    def _blocks(self) -> Iterator[Block]: ...

    def blocks(self) -> Iterator[Block]:
        """Every row from the first, in blocks that are never empty."""
        with reading(self.name):
            yield from self._blocks()

    @cached_property
    def first_block(self) -> Block:
        for block in self.blocks():
            return block
        raise InputError(f"{self.name} has no rows of data.")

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
                f"{self.quote(range(len(self.names)))}."
            )
        return column

    def quote(self, columns: Sequence[int]) -> str:
        return listing(quote(self.names[column]) for column in columns)

    def cell_error(self, row: int, column: int, cause: str) -> InputError:
        return InputError(f"{self.name}, row {row}, column {quote(self.names[column])}: {cause}")


def too_wide(name: str, n_columns: int) -> InputError:
    return InputError(
        f"{name} has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}. It should have a row for "
        "each example and a column for each class: transpose it, or use the Python API."
    )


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
