"""The class of each score column, as far as the headers tell. For Python and the shell alike."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._inputs import headers
from calib_bnn._inputs.agreement import advantage, check_columns, check_order, check_ranks
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.labels import encode_labels, headers_of, name_columns, name_ranks
from calib_bnn._inputs.sampling import probe_rows
from calib_bnn._inputs.scores import count_classes
from calib_bnn._inputs.significance import PLAIN


class ColumnChoice(NamedTuple):
    """Score columns and their classes. A lone column is the score of the second class."""

    columns: list[int]
    classes: list[Any]
    matched_by: Literal["name", "number", "mention", "order"]


class HeaderClasses(NamedTuple):
    classes: NDArray[Any]  # in column order
    is_certain: bool  # If not, the labels may still contradict them.


def match_columns(
    table: Any,
    scores: NDArray[Any],
    labels: NDArray[Any],
    weights: Floats,
    names: ArrayLike | None,
    input_type: str | None,
) -> tuple[NDArray[Any], Ints]:
    """The class of each column of ``scores``, and the column of each label.

    The user's ``names`` decide, then the headers of ``table``, then the order of the sorted labels.
    What was only assumed is refused if the labels contradict it. ``input_type`` is a calibrator's,
    or None for the probabilities that a metric judges.
    """
    argument, y_name = ("labels", "y_true") if input_type is None else ("classes", "y")
    is_certain, n_classes = names is not None, count_classes(scores.shape[1], input_type or "auto")
    if names is None and input_type == "top_k":
        names = name_ranks(labels, scores.shape[1])
    elif names is None and (by_header := classes_in_headers(table, labels, scores)):
        names, is_certain = by_header
    elif names is not None and scores.shape[1] == 1 and input_type not in (None, "top_k"):
        # A calibrator's lone column is the greater class's, unless its header says otherwise.
        names = np.sort(name_columns(labels, n_classes, names))
    classes = name_columns(labels, n_classes, names, argument)
    columns = encode_labels(labels, classes, y_name)
    if is_certain:
        return classes, columns
    if input_type is None:
        check_order(scores, columns, weights, classes, argument)
    elif input_type == "top_k":
        check_ranks(scores, columns, weights)
    else:
        check_columns(scores, columns, weights, classes)
    return classes, columns


def class_families(names: Mapping[int, str], labels: Sequence[Any]) -> Iterator[dict[int, Any]]:
    """Columns that name classes in one pattern. The commonest ``labels`` come first."""
    if type(labels[0]) is not int:
        label_of = {str(label): label for label in labels}
        for family in headers.named_families(names, list(label_of)):
            classes = {column: label_of.get(name, name) for column, name in family.items()}
            yield {c: x for c, x in classes.items() if type(x) is type(labels[0])}


def by_numbers(numbers: dict[int, int], labels: Sequence[Any]) -> ColumnChoice | None:
    if type(labels[0]) is int and set(labels) <= numbers.keys():
        return ColumnChoice(list(numbers.values()), list(numbers), "number")
    return None


def by_order(columns: list[int], names: Mapping[int, str], labels: list[Any]) -> ColumnChoice:
    """Give the columns to the sorted ``labels``, unless their names mention other ones.

    Where the mentions contradict each other, ``classes`` lacks some labels.
    """
    # Columns such as logit_yes and logit_no stand for 1 and 0, or for True and False.
    answers = [headers.answer_in(names.get(column, "")) for column in columns]
    if labels == [0, 1] and len(set(answers) - {None}) == len(columns):
        return ColumnChoice(columns, labels if answers[-1] else labels[::-1], "number")
    label_of = {str(label): label for label in labels}
    mentioned = {
        column: label_of[found]
        for column, name in names.items()
        if not name.isdigit() and (len(columns) == 1 or type(labels[0]) is not int)
        if (found := headers.label_in(name, list(label_of))) is not None
    }
    if not mentioned:
        return ColumnChoice(columns, labels, "order")
    others = [label for label in labels if label not in mentioned.values()]
    is_plain = all(headers.names_only(names[c], str(label)) for c, label in mentioned.items())
    matched_by: Any = "name" if is_plain and type(labels[0]) is not int else "mention"
    if len(columns) == 1:
        return ColumnChoice(columns, [*others, *mentioned.values()], matched_by)
    if len(others) > 1 or len(mentioned) + len(others) != len(labels):
        return ColumnChoice(columns, list(dict.fromkeys(mentioned.values())), matched_by)
    return ColumnChoice(columns, [mentioned.get(c, *others[:1]) for c in columns], matched_by)


def classes_in_headers(
    table: Any, labels: NDArray[Any], scores: NDArray[Any]
) -> HeaderClasses | None:
    """For a data frame, or a named series, that holds only ``scores``."""
    given = headers_of(table) or [getattr(table, "name", None)] * (scores.shape[1] == 1)
    if not given or given == [None]:
        return None
    rows = probe_rows(*scores.shape)
    present, counts = np.unique(labels[rows], return_counts=True)
    if len(present) < max(2, len(given)):
        present, counts = np.unique(labels, return_counts=True)
    is_number = labels.dtype.kind in "iuf"
    commonest = present[np.argsort(-counts, kind="stable")]
    known = [int(label) for label in commonest] if is_number else commonest.tolist()
    choice = _choose(dict(enumerate(map(str, given))), known)
    if choice is None or (len(choice.classes), set(known) - set(choice.classes)) != (
        max(2, len(given)),
        set(),
    ):
        return None
    classes = np.array(choice.classes, dtype=float if labels.dtype.kind == "f" else None)
    if len(present) == len(classes):
        classes = classes.astype(labels.dtype)
    if len(given) > 1:
        classes = classes[np.argsort(choice.columns)]
    # Digits may only count the columns, and a word may stand in a name by chance.
    if choice.matched_by == "name" and not all(str(label).isdigit() for label in choice.classes):
        return HeaderClasses(classes, is_certain=True)
    usual = np.sort(classes)
    if np.array_equal(classes, usual):
        return HeaderClasses(classes, is_certain=False)
    gain = advantage(scores[rows], *(encode_labels(labels[rows], c) for c in (classes, usual)))
    is_borne_out = gain > (PLAIN if choice.matched_by == "mention" else -PLAIN)
    return HeaderClasses(classes if is_borne_out else usual, is_certain=False)


def _choose(names: dict[int, str], labels: list[Any]) -> ColumnChoice | None:
    columns, texts = list(names), list(names.values())
    if len(columns) > 1 and len(set(texts)) == len(texts):
        if type(labels[0]) is str and set(labels) <= set(texts):
            return ColumnChoice(columns, texts, "name")
        if type(labels[0]) is int and all(re.fullmatch(r"-?\d{1,18}(\.0)?", t) for t in texts):
            numbers = {int(text.removesuffix(".0")): column for column, text in names.items()}
            if choice := by_numbers(numbers, labels):
                return choice
    for family in class_families(names, labels):
        if len(set(family.values())) == len(columns) > 1:
            return ColumnChoice(list(family), list(family.values()), "name")
    for numbers in headers.numbered_families(names):
        if len(numbers) == len(columns):
            if choice := by_numbers(numbers, labels):
                return choice
            columns = list(numbers.values())
    try:
        ordered = name_columns(np.array(labels), max(2, len(columns)), None).tolist()
    except ValueError:
        return None
    return by_order(columns, names, ordered)
