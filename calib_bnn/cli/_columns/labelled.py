"""Reading a whole table of scores with its labels."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core.lone_column import choose_input_type, choose_label_input_type
from calib_bnn._core.reading import ScoreReader, learn_reader
from calib_bnn._inputs import agreement
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.covariates import NamedColumns
from calib_bnn._inputs.headers import sounds_like_a_score, split_names
from calib_bnn._inputs.labels import encode_labels
from calib_bnn._inputs.multilabel import check_unmarked, is_one_hot
from calib_bnn._inputs.named_columns import ColumnChoice
from calib_bnn._inputs.quoting import quote
from calib_bnn._inputs.scores import of_other_class
from calib_bnn._inputs.significance import as_rows, rise
from calib_bnn.cli._columns import finder, value_checks
from calib_bnn.cli._columns.attributes import Attribute, read_attributes
from calib_bnn.cli._columns.choosing import (
    AS_LABEL_COLUMNS,
    choose_columns,
    choose_for_classes,
    choose_ranks,
    refuse_placeholders,
)
from calib_bnn.cli._columns.groups import groups_column, read_group_codes
from calib_bnn.cli._columns.label_column import LabelColumn
from calib_bnn.cli._columns.label_matrix import pair_scores, read_label_columns
from calib_bnn.cli._columns.winner_finder import find_winners
from calib_bnn.cli._columns.winners import Winners
from calib_bnn.cli._tables.cells import NumberReader
from calib_bnn.cli._tables.opening import open_table
from calib_bnn.cli._tables.refusals import MAX_SCORES, InputError, Note
from calib_bnn.cli._tables.table import RowBatch, Table
from calib_bnn.cli._tables.text import TextOptions

_LABEL_HEADERS = ("label", "labels", "class", "target", "y_true")


class LabelledScores(NamedTuple):
    scores: Floats  # (n, K); or (n, 1), the score of the second of the sorted classes
    labels: NDArray[Any]  # (n,); or (n, L), beside a score for each yes-or-no label
    weights: Floats | None
    classes: list[Any]  # of the columns; or the names of the labels
    input_type: str
    names: list[str]
    has_names: bool  # whether they are more than positions
    is_mirrored: bool  # whether the file's lone column is the score of the first class
    covariates: dict[str, NDArray[Any]] = {}  # noqa: RUF012
    by: dict[str, NDArray[Any]] = {}  # noqa: RUF012
    groups: Ints | None = None
    attributes: Sequence[Attribute] = ()  # how the covariates were read
    winners: Winners | None = None  # where the file's score is a predicted class's confidence

    @property
    def feature_names(self) -> list[str]:
        """A winner's confidence has become a class's score, and must not pass for what it was."""
        return [f"p_{self.classes[1]}"] if self.winners and self.winners.classes else self.names

    @property
    def X(self) -> Any:
        """What a calibrator takes."""
        if not self.covariates:
            return self.scores
        scores = dict(zip(self.feature_names, self.scores.T, strict=True))
        pairs = zip(self.covariates, self.attributes, strict=True)
        return NamedColumns(
            scores | self.covariates, [name for name, each in pairs if each.kind == "category"]
        )


def read_labelled(
    table: Table, batches: Iterable[RowBatch], options: Namespace, note: Note
) -> LabelledScores:
    """``batches`` are the table's, which the caller may watch."""
    label, weight, by = named_columns(table, options)
    described = _covariate_columns(table, options.covariates or [], label + weight)
    if len(label) > 1 and (by or described):
        raise InputError(
            f"{'--by' if by else '--covariates'} is for one class a row, but --label gives the "
            f"yes-or-no labels {table.quote(label)}. Leave it out, or name one label."
        )
    # Segments may be ranges of the score itself, if --scores says that it is one.
    taken = label + weight + described + by * (not options.scores)
    taken += (grouping := groups_column(table, options.groups, label))
    given = finder.columns_by_pattern(table, options.scores or (), taken)
    if len(label) > 1:
        found = _read_multilabel(table, batches, options, note, label, weight, given, taken)
        return found._replace(groups=read_group_codes(table, grouping))
    if options.multilabel:
        raise InputError(
            f"--label {options.label} gives one column. For --multilabel, {AS_LABEL_COLUMNS}"
        )
    width = len(given or table.others(*taken))
    labels = read_labels(table, label, options, width)
    if winners := find_winners(table, labels, taken, by + described, given, options):
        refuse_placeholders(labels, len(labels.values))
        choice = winners.choice()
        winners.note(note)
    elif options.input_type == "top_k":
        choice = choose_ranks(table, labels, taken, given, options.classes)
        finder.note_columns(table, choice.columns, choice.classes[:-1], taken, note, "rank")
    else:
        if options.classes:
            choice = choose_for_classes(table, labels, taken, given, options.classes)
        else:
            choice = choose_columns(table, labels, taken, given, note)
        finder.note_columns(table, choice.columns, choice.classes, taken, note)
    columns = choice.columns
    for column in by:
        if column not in described and not given:
            _check_not_the_score(table, column, columns)
    scores, weights, rows = _read_numbers(table, batches, options, columns, weight)
    check_label_count(table, options.label, len(labels.codes), len(rows))
    mark = NumberReader(table, columns + weight, options.decimal).mark
    covariates = read_attributes(table, described, mark, "Covariates", note, options.categorical)
    segments = read_attributes(table, by, mark, "Segments", note, options.categorical)

    y, input_type = np.array(labels.values)[labels.codes], options.input_type
    if winners:
        scores = winners.scores(table.gather([winners.predicted]), scores)
        y, input_type = winners.outcomes(labels), winners.input_type
    codes, counts = encode_labels(y, np.array(choice.classes)), _counts(weights, rows)
    input_type = choose_input_type(scores, codes, counts, input_type)
    reader = learn_reader(scores, input_type)
    value_checks.check_readable(table, columns, scores, rows, reader)
    is_logit = reader.input_type == "logits"
    if options.input_type == "auto" and not winners and (is_logit or input_type == "percent"):
        value_checks.check_assumed_logits(table, columns, scores, rows, is_lone=len(columns) == 1)
    input_type = _note_type(reader, input_type, len(rows), note)
    if not options.classes and input_type == "top_k":
        with value_checks.about(table, columns):
            agreement.check_ranks(scores, codes, counts)
    elif not options.classes and choice.matched_by != "name":
        if is_logit and not given and choice.matched_by == "order" and len(columns) > 2:
            value_checks.check_one_scale(table, columns, reader.logits(scores))
        with value_checks.about(table, columns):
            choice = _as_labels_show(choice, scores, codes, counts, is_logit, note)
    is_mirrored = len(columns) == 1 and choice.classes[0] > choice.classes[1]
    if is_mirrored:
        scores = of_other_class(np.diff(reader.logits(scores)) if is_logit else scores, input_type)
    return LabelledScores(
        scores,
        y,
        weights,
        choice.classes,
        input_type,
        *_names(table, columns),
        is_mirrored,
        covariates.values,
        segments.values,
        read_group_codes(table, grouping),
        covariates.attributes,
        winners,
    )


def _as_labels_show(
    choice: ColumnChoice, scores: Floats, codes: Ints, counts: Floats, is_logit: bool, note: Note
) -> ColumnChoice:
    """A calibrator that is told its classes does not check them, so a guess is checked here."""
    is_lone, classes = len(choice.columns) == 1, np.array(choice.classes)
    # A lone "logit_0" may be class 0's, or just the first output of a network that has one.
    if is_lone and choice.classes == [1, 0] and rise(scores[:, 0], codes == 1) < -2:
        note(f"The labels show it to be the score of {quote(choice.classes[0])} instead.")
        return choice._replace(classes=choice.classes[::-1])
    # Points on a scorecard often fall as the risk rises, and a calibrator sees to that.
    if not (is_lone and is_logit and scores.min() >= 0):
        agreement.check_columns(scores, codes, counts, classes)
        if len(choice.columns) <= 2:
            agreement.check_order(scores, codes, counts, classes)
    return choice


def named_columns(table: Table, options: Namespace) -> tuple[list[int], list[int], list[int]]:
    """Those of ``--label``, ``--weight`` and ``--by``."""
    label = _label_columns(table, options.label)
    weight = [table.require(options.weight, "--weight")] if options.weight else []
    by = list(dict.fromkeys(table.require(name, "--by") for name in options.by))
    if set(by) & set(label):
        raise InputError(
            f"--by names the label {table.quote(label)}, but rows grouped by their outcome always "
            "look miscalibrated. Name a column that is known before the outcome."
        )
    return label, weight, by


def _check_not_the_score(table: Table, by: int, columns: list[int]) -> None:
    if sounds_like_a_score(table.names[by]) and not any(
        sounds_like_a_score(table.names[column]) for column in columns
    ):
        raise InputError(
            f"{table.name}: the scores could be {table.quote(columns)}, or {table.quote([by])} of "
            "--by. Name them with --scores."
        )


def _covariate_columns(table: Table, patterns: list[str], taken: list[int]) -> list[int]:
    columns = finder.columns_by_pattern(table, patterns, taken, "--covariates")
    if columns and not _names(table, columns)[1]:
        raise InputError(
            f"{table.name} has no header, but apply finds covariates by their names. Add one."
        )
    return columns


def check_label_count(table: Table, label: str, n_labels: int, n_rows: int) -> None:
    if n_labels != n_rows:
        raise InputError(
            f"{label} has {n_labels:,} labels, but {table.name} has {n_rows:,} rows. Give one "
            "label for each row, in the same order."
        )


def _label_columns(table: Table, label: str) -> list[int]:
    """There are none where it names a file."""
    if (column := table.find(label)) is not None:
        return [column]
    if Path(label).is_file():
        return []
    return finder.columns_by_pattern(table, split_names(label), (), "--label")


def _read_multilabel(
    table: Table,
    batches: Iterable[RowBatch],
    options: Namespace,
    note: Note,
    label: list[int],
    weight: list[int],
    given: list[int],
    taken: list[int],
) -> LabelledScores:
    unfit = {
        "--classes": options.classes,
        "--predicted": options.predicted,
        "--input-type top_k": options.input_type == "top_k",
    }
    if flag := next((flag for flag, value in unfit.items() if value), None):
        raise InputError(
            f"{flag} is for one class a row, "
            f"but --label gives the yes-or-no labels {table.quote(label)}. Leave it out."
        )
    cells = limited(table, table.batches(), len(label), is_estimate=True)
    y = read_label_columns(table, label, cells)
    if not options.multilabel and is_one_hot(y):
        raise InputError(
            f"{table.name}: every row has exactly one of {table.quote(label)}, so these could be "
            "one-hot classes or separate labels. For classes, give --label one column that holds "
            "the class; for labels, add --multilabel."
        )
    is_listed = len(split_names(options.label)) == len(options.scores or ()) == len(label)
    columns = pair_scores(table, label, taken, given, is_listed=is_listed)
    names = [table.names[column] for column in label]
    finder.note_columns(table, columns, names, taken, note, "label")
    scores, weights, rows = _read_numbers(table, batches, options, columns, weight)
    with value_checks.about(table, label):
        check_unmarked(scores, y, names)
    input_type = choose_label_input_type(scores, y, _counts(weights, rows), options.input_type)
    reader = learn_reader(scores.reshape(-1, 1), input_type)
    for place, column in enumerate(columns):
        value_checks.check_readable(table, [column], scores[:, place, None], rows, reader)
    if reader.input_type == "logits" and options.input_type == "auto":
        value_checks.check_assumed_logits(table, columns, scores, rows, is_lone=True)
        value_checks.check_one_kind(table, columns, scores)
    input_type = _note_type(reader, input_type, len(rows), note)
    if n_unknown := np.count_nonzero(np.isnan(y)):
        note(f"Not known: {n_unknown:,} of the {y.size:,} label cells.")
    return LabelledScores(scores, y, weights, names, input_type, *_names(table, columns), False)


def _read_numbers(
    table: Table,
    batches: Iterable[RowBatch],
    options: Namespace,
    columns: list[int],
    weight: list[int],
) -> tuple[Floats, Floats | None, Ints]:
    """The scores, the weights, and each row's number in the file."""
    n_percent = len(columns) * (options.input_type == "percent")
    numbers = NumberReader(table, columns + weight, options.decimal, n_percent)
    parts = ((numbers.read(batch), batch.rows) for batch in limited(table, batches, len(columns)))
    values, rows = map(np.concatenate, zip(*parts, strict=True))
    scores, weights = values[:, : len(columns)], values[:, -1] if weight else None
    if weights is not None:
        _check_weights(table, weight[0], weights, rows)
    return scores, weights, rows


def read_weights(table: Table, column: int, mark: str | None) -> Floats:
    whole = table.gather([column])
    weights = NumberReader(table, [column], mark).read(whole)[:, 0]
    _check_weights(table, column, weights, whole.rows)
    return weights


def _counts(weights: Floats | None, rows: Ints) -> Floats:
    return np.ones(len(rows)) if weights is None else as_rows(weights)


def _check_weights(table: Table, column: int, weights: Floats, rows: Ints) -> None:
    if weights[row := np.argmax(weights < 0)] < 0:
        cause = f"the weight {weights[row]:g} is negative. Weights are 0 or more."
        raise table.cell_error(rows[row], column, cause)


def _note_type(reader: ScoreReader, input_type: str, n_rows: int, note: Note) -> str:
    input_type = reader.input_type if input_type == "auto" else input_type
    note(f"Read {n_rows:,} rows of {input_type.replace('top_k', 'top-k log-probabilities')}.")
    return input_type


def _names(table: Table, columns: list[int]) -> tuple[list[str], bool]:
    names = [table.names[column] for column in columns]
    return names, table.has_header or not names[0].isdigit()


def limited(
    table: Table, batches: Iterable[RowBatch], width: int, *, is_estimate: bool = False
) -> Iterator[RowBatch]:
    """An estimate may count columns that are no scores, and first lines that are the shortest."""
    n_read = 0
    for batch in batches:
        n_read += len(batch.rows)
        n_rows = max(n_read, table.n_rows) if is_estimate else n_read
        if n_rows * width > MAX_SCORES * (2 if is_estimate else 1):
            raise InputError(
                f"{table.name} has {'about' if is_estimate else 'at least'} {n_rows:,} rows of "
                f"{width:,} columns; the limit is {MAX_SCORES:,} scores. Use a random sample of "
                "the rows: a calibrator gains little from more. calib-bnn apply has no such limit."
            )
        yield batch


def read_labels(table: Table, label: list[int], options: Namespace, width: int) -> LabelColumn:
    return _read_labels(table, label[0], width) if label else _read_label_file(options)


def _read_labels(table: Table, column: int, width: int) -> LabelColumn:
    batches = limited(table, table.batches(), width, is_estimate=True)
    cells, rows = zip(*((batch.columns[column], batch.rows) for batch in batches), strict=True)
    return LabelColumn(table, column, cells, np.concatenate(rows))


def _read_label_file(options: Namespace, header_row: int = 0) -> LabelColumn:
    """Labels cannot be told from a header by their form, so only the usual headers count."""
    with open_table(options.label, (), TextOptions("\t", options.encoding, header_row)) as table:
        if len(table.names) != 1:
            raise InputError(
                f"{table.name} has {len(table.names)} columns; a file for --label needs one. Put "
                "yes-or-no labels beside their scores, in one table or .npz file."
            )
        rows, (cells,), _ = table.first_batch
        if header_row or table.has_header or str(cells[0]).strip().lower() not in _LABEL_HEADERS:
            return _read_labels(table, 0, 1)
    return _read_label_file(options, rows[0])
