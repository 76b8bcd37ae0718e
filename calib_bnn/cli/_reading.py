"""Reading the table that the options name, with notes and progress on the console."""

from argparse import Namespace
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager

from calib_bnn._inputs.columns.labelled import LabelledScores, read_labelled
from calib_bnn._inputs.tables.opening import open_table
from calib_bnn._inputs.tables.table import RowBatch, Table
from calib_bnn._inputs.tables.text import TextOptions
from calib_bnn.cli._console import Console


@contextmanager
def open_input(options: Namespace, expected: Sequence[str], console: Console) -> Iterator[Table]:
    form = TextOptions(options.delimiter, options.encoding, options.header_row)
    with open_table(options.table, expected, form) as table:
        for note in table.notes:
            console.note(f"{table.name}: {note}")
        _ = table.first_batch  # A table without rows is refused here.
        yield table


def with_progress(action: str, table: Table, console: Console) -> Generator[RowBatch, None, None]:
    with console.row_bar(action, table.n_rows) as bar:
        for batch in table.batches():
            yield batch
            bar.update(len(batch.rows))


def read_dataset(options: Namespace, console: Console) -> LabelledScores:
    with (
        open_input(options, [options.label, *(options.scores or ())], console) as table,
        closing(with_progress("Reading", table, console)) as batches,
    ):
        return read_labelled(table, batches, options, console.note)
