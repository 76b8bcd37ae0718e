"""The column of ``--groups``."""

import numpy as np
import pyarrow as pa

from calib_bnn._inputs.arrays import Ints
from calib_bnn._inputs.missing import reads_as_missing
from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._columns.attributes import distinct_texts
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import Table


def groups_column(table: Table, name: str | None, label: list[int]) -> list[int]:
    column = [] if name is None else [table.require(name, "--groups")]
    if set(column) & set(label):
        raise InputError(
            f"--groups names the label {table.quote(column)}. Name a column that says which rows "
            "are related, such as their patient."
        )
    return column


def read_group_codes(table: Table, column: list[int]) -> Ints | None:
    names = read_group_names(table, column)
    return None if names is None else names.indices.to_numpy()


def read_group_names(table: Table, column: list[int]) -> pa.DictionaryArray | None:
    """Identifiers are text, however long their digits run."""
    if not column:
        return None
    whole = table.gather(column)
    texts, codes = distinct_texts(whole.columns[column[0]])
    is_missing = np.array(list(map(reads_as_missing, texts)))[codes]
    if is_missing.any():
        cause = (
            f"{quote(texts[codes[row := is_missing.argmax()]])} means that the group is missing. "
            "Give it another name, of its own if the row is related to no other."
        )
        raise table.cell_error(whole.rows[row], column[0], cause)
    return pa.array(texts).dictionary_encode().take(codes)
