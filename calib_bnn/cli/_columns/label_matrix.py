"""Several columns of yes-or-no labels, and the score column of each."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from calib_bnn._inputs import headers
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.missing import reads_as_missing
from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._columns.finder import ColumnFinder
from calib_bnn.cli._columns.label_column import as_label
from calib_bnn.cli._tables.cells import as_text
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import RowBatch, Table, tidy

_EMPTY = -1.0
_ASK = "List them with --scores, in the order of --label."


def read_label_columns(table: Table, columns: list[int], batches: Iterable[RowBatch]) -> Floats:
    """0, 1, and NaN for a label that is not known."""
    labels = np.concatenate(
        [np.column_stack([_read_cells(table, c, batch) for c in columns]) for batch in batches]
    )
    is_empty, has_zero = labels == _EMPTY, np.any(labels == 0, axis=0)
    is_unmarked = ~has_zero & is_empty.any(axis=0) & np.any(labels == 1, axis=0)
    if unmarked := list(compress(columns, is_unmarked | ~has_zero.any())):
        raise InputError(
            f"{table.name}: no cell of {table.quote(unmarked)} says that the label does not apply, "
            "so an empty cell could mean that, or that it is not known. Write 0 where it does not "
            "apply, and NA where it is not known."
        )
    return np.where(is_empty, np.nan, labels)


def _read_cells(table: Table, column: int, batch: RowBatch) -> Floats:
    table.check_lists(batch, [column])
    coded = as_text(batch.columns[column]).dictionary_encode()
    texts, codes = [tidy(text) for text in coded.dictionary.to_pylist()], coded.indices.to_numpy()
    values = np.array([np.nan if text else _EMPTY for text in texts])
    for code, text in enumerate(texts):
        # A dash is how a spreadsheet may show 0.
        if text == "-" or not reads_as_missing(text):
            if (answer := headers.ANSWERS.get(text.lower(), as_label(text))) not in (0, 1):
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
        # Two lists that were typed out outweigh a stray word, but not a whole pattern of names.
        if (conflict := _find_crossed(table, labels, given, named)) and (named or not is_listed):
            raise InputError(
                f"{table.name}: {conflict} List both options' columns name by name, in one order."
            )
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
    stems = headers.label_stems([table.names[column] for column in labels])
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
    if not table.has_header and table.names[labels[0]].isdigit():
        return []
    names = {column: table.names[column] for column in columns}
    return headers.named_after([table.names[column] for column in labels], names)
