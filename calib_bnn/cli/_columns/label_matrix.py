"""Several columns of yes-or-no labels, and the score column of each."""

import re
import warnings
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np

from calib_bnn._inputs import headers
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._columns.finder import ColumnFinder
from calib_bnn.cli._columns.label_column import MISSING, as_labels
from calib_bnn.cli._tables.cells import as_text
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import RowBatch, Table, tidy

# Not the dash, which is how a spreadsheet may show 0.
_UNKNOWN = {"", *MISSING} - {"-"}
_ASK = "List them with --scores, in the order of --label."


def read_label_columns(table: Table, columns: list[int], batches: Iterable[RowBatch]) -> Floats:
    """0, 1, and NaN for a label that is not known."""
    labels = np.concatenate(
        [np.column_stack([_read_cells(table, c, batch) for c in columns]) for batch in batches]
    )
    if not np.any(labels == 0):
        raise InputError(
            f"{table.name}: no cell of {table.quote(columns)} says that a label does not apply. An "
            "empty cell means that it is not known; write 0 where it does not apply."
        )
    is_unmarked = np.isnan(labels).any(axis=0) & ~np.any(labels == 0, axis=0)
    if unmarked := [c for c, is_so in zip(columns, is_unmarked, strict=True) if is_so]:
        warnings.warn(
            f"{table.quote(unmarked)}: no cell is 0, and the empty ones are read as not known. If "
            "they mean that the label does not apply, write 0 in them.",
            stacklevel=2,
        )
    return labels


def _read_cells(table: Table, column: int, batch: RowBatch) -> Floats:
    table.check_lists(batch, [column])
    coded = as_text(batch.columns[column]).dictionary_encode()
    texts, codes = [tidy(text) for text in coded.dictionary.to_pylist()], coded.indices.to_numpy()
    values = np.full(len(texts), np.nan)
    for code, text in enumerate(texts):
        if text.lower() not in _UNKNOWN:
            [value] = as_labels([text])
            if (answer := headers.ANSWERS.get(text.lower(), value)) not in (0, 1):
                cause = (
                    f"{quote(text)} is not a yes-or-no label. With several columns in --label, "
                    "write 1 where a label applies, 0 where it does not, and nothing where it is "
                    "not known."
                )
                raise table.cell_error(batch.rows[np.argmax(codes == code)], column, cause)
            values[code] = answer
    return values[codes]


def pair_scores(
    table: Table, labels: list[int], taken: list[int], given: list[int], *, is_listed: bool
) -> list[int]:
    """The score column of each label. ``is_listed``: the user typed both lists name by name."""
    if given and len(given) != len(labels):
        raise InputError(
            f"--label gives {len(labels)} columns, {table.quote(labels)}, but --scores gives "
            f"{len(given)}, {table.quote(given)}. Name one score column for each label."
        )
    named = _named_after(table, labels, given or table.others(*taken))
    if named and given and not is_listed:  # A pattern gives no order of its own.
        return named[0]
    if given:
        if doubt := _find_crossed(table, labels, given, named):
            if not is_listed:
                raise InputError(f"{table.name}: {doubt} List both options' columns name by name.")
            warnings.warn(f"{doubt} Check the order of both lists.", stacklevel=2)
        return given
    named = list(filter(ColumnFinder(table, [0, 1], taken).hold_scores, named))
    if len(named) > 1:
        sets = "; or ".join(map(table.quote, named))
        raise InputError(f"{table.name}: the scores could be {sets}. {_ASK}")
    if not named:
        raise InputError(
            f"{table.name}: the header does not say which of {table.quote(table.others(*taken))} "
            f"are the scores of {table.quote(labels)}. {_ASK}"
        )
    return named[0]


def _find_crossed(table: Table, labels: list[int], given: list[int], named: list[list[int]]) -> str:
    """A pair by position whose score is named after another label, in words."""
    stems = label_stems([table.names[column] for column in labels])
    texts = [stem for stem in stems if not stem.isdigit()]  # One list may count from 1.
    for place, column in enumerate(given):
        name = table.names[column]
        if named:
            is_crossed = named[0][place] != column
        else:
            names_own = headers.label_in(name, [stems[place]]) is not None
            is_crossed = not names_own and headers.label_in(name, texts) is not None
        if is_crossed:
            return (
                f"{quote(name)} is named after another label, but its place in --scores pairs it "
                f"with {table.quote([labels[place]])}."
            )
    return ""


def _named_after(table: Table, labels: list[int], columns: list[int]) -> list[list[int]]:
    """Each set of columns that names every label once, in one pattern and in the labels' order."""
    if not table.has_header and table.names[labels[0]].isdigit():
        return []
    stems = label_stems([table.names[column] for column in labels])
    found = []
    for family in headers.named_families({c: table.names[c] for c in columns}, stems):
        column_of = {stem: column for column, stem in family.items()}
        if sorted(stem for stem in family.values() if stem in stems) == sorted(set(stems)):
            found.append([column_of[stem] for stem in stems])
    return [each for each in found if len(set(each)) == len(labels)]


def label_stems(names: Sequence[str]) -> list[str]:
    """``cat, dog`` for ``y_cat, y_dog``: the names without the words that all share at an end."""
    parts = [re.findall(r"[^\W\d_]+|\d+|.", name) for name in names]
    for _ in ("start", "end"):
        shared = takewhile(lambda words: len(set(words)) == 1, zip(*parts, strict=False))
        length = len(list(shared))
        parts = [each[length:][::-1] for each in parts]
    stems = list(map("".join, parts))
    return stems if all(stems) else list(names)
