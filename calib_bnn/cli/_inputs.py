"""What the commands that read a table have in common."""

import errno
import os
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from calib_bnn._core.reading import ScoreReader
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn.cli._console import Console, InputError, listing, quote
from calib_bnn.cli._tables._open import open_table
from calib_bnn.cli._tables._table import Table
from calib_bnn.cli._tables._text import TextOptions


@contextmanager
def open_input(
    source: str, expected: Sequence[str], options: Namespace, console: Console
) -> Iterator[Table]:
    form = TextOptions(options.delimiter, options.encoding, options.header_row)
    with open_table(source, expected, form) as table:
        for note in table.notes:
            console.note(f"{table.name}: {note}")
        _ = table.first_block  # A table without rows is refused here.
        yield table


def check_output(target: str, *inputs: str) -> None:
    """Find out before the work, and not after it, that its result cannot go here."""
    path = Path(target)
    if path.is_dir() or target.endswith(("/", os.sep)):
        raise InputError(f"-o {target} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise InputError(f"-o {target}: there is no folder {path.parent}. Create it first.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), target)
    if path.is_file() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise InputError(f"-o {target} would overwrite an input. Choose another name.")


def note_columns(
    table: Table,
    columns: Sequence[int],
    classes: Sequence[Any],
    taken: Collection[int],
    console: Console,
) -> None:
    pairs = zip(columns, classes[-len(columns) :], strict=True)
    shown = (f"{quote(table.names[column])} for class {quote(label)}" for column, label in pairs)
    console.note(f"Scores: {listing(shown)}.")
    if others := sorted(set(range(len(table.names))).difference(columns, taken)):
        console.note(f"Not scores: {table.quote(others)}.")


def check_scores(
    reader: ScoreReader, scores: Floats, table: Table, columns: Sequence[int], rows: Ints
) -> None:
    """Apply the calibrators' own rules, but name the file's row and column where they fail."""
    start, stop = 0, len(scores)
    if _is_readable(reader, scores):
        return
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (
            (middle, stop) if _is_readable(reader, scores[start:middle]) else (start, middle)
        )
    place = int(np.argmax(np.abs(scores[start] - reader.certainty / 2)))
    cause = (
        f"{scores[start, place]:g} is not a probability from 0 to {reader.certainty:g}. Give fit "
        "and apply the same kind of score; for logits, fit with --input-type logits."
        if reader.input_type == "probabilities"
        else "every score of the row is minus infinity, which rules out every class."
    )
    raise table.cell_error(rows[start], columns[place], cause)


def _is_readable(reader: ScoreReader, scores: Floats) -> bool:
    try:
        reader.logits(scores)
    except ValueError:
        return False
    return True
