"""The files that the options name: reading them, and checking where a result may go."""

import os
from argparse import Namespace
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from calib_bnn._core import Calibrator
from calib_bnn._inputs.headers import split_names
from calib_bnn.cli._columns.labelled import LabelledScores, read_labelled
from calib_bnn.cli._console import Console
from calib_bnn.cli._tables.opening import open_table
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import RowBatch, Table
from calib_bnn.cli._tables.text import TextOptions
from calib_bnn.meta import DenseCalibrator, MultilabelCalibrator
from calib_bnn.monitoring import CalibrationMonitor
from calib_bnn.persistence import load


def load_calibrator(path: str) -> Calibrator | MultilabelCalibrator:
    return for_tables(load(path), path)


def for_tables(calibrator: object, path: str) -> Calibrator | MultilabelCalibrator:
    if isinstance(calibrator, CalibrationMonitor):
        raise InputError(f"{path} holds a monitor, which goes after --state. Name a calibrator.")
    if not isinstance(calibrator, Calibrator | MultilabelCalibrator):
        purpose = "arrays of any rank" if isinstance(calibrator, DenseCalibrator) else "regression"
        raise InputError(
            f"{path} holds a {type(calibrator).__name__}, which is for {purpose}. Use it from "
            "Python, with calib_bnn.load."
        )
    return calibrator


def check_output(target: str, *inputs: str, flag: str = "-o") -> None:
    """Find out before the work, and not after it, that its result cannot go here."""
    path = Path(target)
    if path.is_dir() or target.endswith(("/", os.sep)):
        raise InputError(f"{flag} {target} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise InputError(f"{flag} {target}: there is no folder {path.parent}. Create it first.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{target}: Permission denied.")
    if path.is_file() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{flag} {target} would overwrite an input. Choose another name.")


def stamps_of(*files: str) -> list[tuple[int, int, int]]:
    """These show a change to a file without a second pass over it."""
    stats = [Path(name).stat() for name in files if name != "-" and Path(name).is_file()]
    return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in stats]


@contextmanager
def open_input(options: Namespace, expected: Sequence[str], console: Console) -> Iterator[Table]:
    form = TextOptions(options.delimiter, options.encoding, options.header_row, options.sheet)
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


def label_names(options: Namespace) -> set[str]:
    return {options.label, *split_names(options.label)} if options.label else set()


def read_dataset(options: Namespace, console: Console) -> LabelledScores:
    expected = [*label_names(options), *(options.scores or ())]
    with (
        open_input(options, expected, console) as table,
        closing(with_progress("Reading", table, console)) as batches,
    ):
        return read_labelled(table, batches, options, console.note)
