"""Which columns of a table are the scores, and the class of each. Where in doubt, it asks."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

import numpy as np

from calib_bnn._inputs.scores import sum_tolerance
from calib_bnn.cli._console import InputError, listing, quote
from calib_bnn.cli._headers import (
    answer_in,
    is_bookkeeping,
    label_in,
    named_families,
    numbered_families,
    sounds_like_a_score,
)
from calib_bnn.cli._labels import Label
from calib_bnn.cli._tables._cells import sample_numbers
from calib_bnn.cli._tables._table import Table

_ASK = "Name them with --scores, as in --scores a,b,c or --scores 'logit_*'."
# With fewer rows, any column may rise steadily or stay within [0, 1] by chance.
_ROWS_FOR_A_PATTERN = 10


class Choice(NamedTuple):
    """Score columns and their classes. A lone column is the score of the second class."""

    columns: list[int]
    classes: list[Any]
    matched_by: Literal["name", "number", "order"]


class NoColumnError(InputError):
    """The columns are clear, but the labels do not fit them."""

    def __init__(self, table: Table, columns: Sequence[int], labels: Sequence[Label]) -> None:
        self.labels = labels
        self.reason = (
            f"has no score column among {table.quote(columns)}. Correct the label, or name the "
            "columns with --scores and their classes with --classes."
        )
        super().__init__(f"{table.name}: the class {quote(labels[-1])} {self.reason}")


def columns_by_pattern(table: Table, patterns: Sequence[str], taken: Collection[int]) -> list[int]:
    """The columns that ``--scores`` names. The name of an array stands for all its columns."""
    columns: list[int] = []
    for pattern in patterns:
        found = [column] if (column := table.find(pattern)) is not None else []
        for wildcard in (pattern, f"{pattern}_[0-9]*"):
            found = found or [
                column
                for column, name in enumerate(table.names)
                if fnmatchcase(name.lower(), wildcard.lower()) and column not in taken
            ]
        columns += found or [table.require(pattern, "--scores")]
    if len(set(columns).difference(taken)) < len(columns):
        raise InputError("--scores names a column twice, or names the label or the weight.")
    return columns


class ColumnFinder:
    """Finds a column for each of ``labels``, the commonest of which come first."""

    def __init__(self, table: Table, labels: Sequence[Label], taken: Collection[int] = ()) -> None:
        self._table, self._labels = table, list(labels)
        self._sample = sample_numbers(table)
        self._free = [column for column in range(len(table.names)) if column not in taken]
        is_number = (~np.isnan(self._sample)).mean(axis=0) >= 0.5
        is_fraction = (np.isfinite(self._sample) & (self._sample != np.rint(self._sample))).any(0)
        self._numeric = {column for column in self._free if is_number[column]}
        self._fractional = {column for column in self._numeric if is_fraction[column]}

    def find(self) -> Choice:
        """Take the most telling kind of evidence that fits, if it points to one set of columns."""
        for kind in (self._named, self._numbered, self._remaining):
            choices = list(kind())
            likely = [choice for choice in choices if self._looks_like_scores(choice.columns)]
            choices = likely or choices
            if len(choices) > 1:
                sets = "; or ".join(self._table.quote(choice.columns) for choice in choices)
                raise InputError(f"{self._table.name}: the scores could be {sets}. {_ASK}")
            if choices:
                return choices[0]
        raise self._misfit()

    def match(self, columns: list[int]) -> Choice:
        """The classes of columns that are known to be the scores."""
        names = self._names(columns)
        for family in self._named_families(names):
            if len(family) == len(columns) > 1:
                return self._from_names(family)
        for numbers in numbered_families(names):
            if len(numbers) == len(columns) and (choice := self._from_numbers(numbers)):
                return choice
        if choice := self._from_order(columns, is_complete=True):
            return choice
        raise self._misfit(columns)

    def _named(self) -> Iterator[Choice]:
        """Columns such as ``cat, dog`` or ``p_cat, p_dog``."""
        families = []
        for family in self._named_families(self._names(self._free)):
            labelled = [column for column in family if family[column] in self._labels]
            if not self._hold_scores(labelled):
                continue
            # Other columns of the same form may be classes without a row, or something else.
            is_bare = any(len(self._table.names[c]) == len(str(family[c])) for c in labelled)
            extras = [
                column
                for column in sorted(self._numeric.intersection(family).difference(labelled))
                if not is_bare or column in self._fractional or self._is_zero(column)
            ]
            if self._sum_to_one(labelled):
                extras = [column for column in extras if self._is_zero(column) and not is_bare]
            elif extras and is_bare and not self._sum_to_one(labelled + extras):
                if len(labelled) < len(self._labels):
                    raise self._no_column({column: family[column] for column in labelled})
                raise InputError(
                    f"{self._table.name}: {self._table.quote(labelled)} are named as the labels, "
                    f"but {self._table.quote(extras)} could be further classes. {_ASK}"
                )
            families.append({column: family[column] for column in sorted(labelled + extras)})
        complete = [family for family in families if set(self._labels) <= set(family.values())]
        if families and not complete:
            raise self._no_column(max(families, key=len))
        yield from (self._from_names(family) for family in complete if len(family) > 1)

    def _numbered(self) -> Iterator[Choice]:
        """Columns such as ``logit_0, logit_1``. Features are numbered too, so it takes more."""
        for numbers in self._numbered_families():
            columns = list(numbers.values())
            is_alone = not any(column not in columns for column in self._plausible())
            convinces = is_alone or self._looks_like_scores(columns)
            if convinces and (choice := self._from_numbers(numbers)):
                yield choice

    def _remaining(self) -> Iterator[Choice]:
        """What is left without text, bookkeeping and, beside fractions, whole numbers."""
        columns = self._plausible()
        texts = [label for label in self._labels if isinstance(label, str)]
        named = [
            column
            for column, name in self._names(columns).items()
            if sounds_like_a_score(name) or label_in(name, texts)
        ]
        if named and not self._sum_to_one(columns):
            columns = named
        sums_to_one = self._sum_to_one(columns)
        if len(columns) > 1 and not sums_to_one and len(self._sample) >= _ROWS_FOR_A_PATTERN:
            values = np.nan_to_num(self._sample[:, columns])
            # Such as two models' probabilities of one class, or a logit beside its probability.
            if ((values >= 0) & (values <= 1)).all(axis=0).any() and len(columns) == 2:
                return
        # A lone column without a telling name must have no rival, such as a whole-number "score".
        if (
            len(columns) == 1
            and not named
            and (not self._fractional or self._any_sounds_right(self._numeric))
        ):
            return
        is_complete = sums_to_one or not self._table.has_header
        if columns and (choice := self._from_order(columns, is_complete=is_complete)):
            yield choice

    def _plausible(self) -> list[int]:
        names = self._table.names
        columns = [column for column in sorted(self._numeric) if not is_bookkeeping(names[column])]
        if not self._fractional.intersection(columns):
            return [c for c in columns if sounds_like_a_score(names[c]) or not self._is_id(c)]
        # A forest gives nothing but zeros for a class that it never predicts.
        keeps_zeros = not self._table.has_header
        return [c for c in columns if c in self._fractional or (keeps_zeros and self._is_zero(c))]

    def _names(self, columns: Sequence[int]) -> dict[int, str]:
        """Without a header, the name of a column is only its position, which says nothing."""
        names = {column: self._table.names[column] for column in columns}
        return {
            c: name for c, name in names.items() if self._table.has_header or not name.isdigit()
        }

    def _named_families(self, names: dict[int, str]) -> Iterator[dict[int, Any]]:
        label_of = {str(label): label for label in self._labels}
        if type(self._labels[0]) is not int and self._table.has_header:
            for family in named_families(names, list(label_of)):
                classes = {column: label_of.get(name, name) for column, name in family.items()}
                yield {c: x for c, x in classes.items() if type(x) is type(self._labels[0])}

    def _numbered_families(self) -> list[dict[int, int]]:
        families = numbered_families(self._names(self._free))
        return [numbers for numbers in families if self._hold_scores(list(numbers.values()))]

    def _from_names(self, family: dict[int, Any]) -> Choice:
        if not set(self._labels) <= set(family.values()):
            raise self._no_column(family)
        if len(set(family.values())) < len(family):
            raise InputError(
                f"{self._table.name}: two of {self._table.quote(list(family))} name the same "
                "class. Rename or remove one."
            )
        return Choice(list(family), list(family.values()), "name")

    def _from_numbers(self, numbers: dict[int, int]) -> Choice | None:
        if type(self._labels[0]) is int and set(self._labels) <= numbers.keys():
            return Choice(list(numbers.values()), list(numbers), "number")
        return self._from_order(list(numbers.values()), is_complete=True)

    def _from_order(self, columns: list[int], *, is_complete: bool) -> Choice | None:
        """Give the columns to the sorted labels. ``is_complete``: every one is surely a class."""
        labels: list[Any] = sorted(self._labels)
        n_classes = max(2, len(columns))
        if len(labels) < n_classes and (is_complete or len(columns) == 1):
            if type(labels[0]) is bool:
                labels = [False, True]
            elif type(labels[0]) is int and labels[0] >= 0 and labels[-1] < n_classes:
                labels = list(range(n_classes))
        if len(labels) != n_classes:
            return None
        if labels == [0, 1] and (choice := self._from_answers(columns, labels)):
            return choice
        # A name that mentions a class overrules the order.
        label_of = {str(label): label for label in labels}
        mentioned = {
            column: label_of[found]
            for column, name in self._names(columns).items()
            if not name.isdigit() and (len(columns) == 1 or type(labels[0]) is not int)
            if (found := label_in(name, list(label_of))) is not None
        }
        if not mentioned:
            return Choice(columns, labels, "order")
        others = [label for label in labels if label not in mentioned.values()]
        if len(columns) == 1:
            classes = [*others, *mentioned.values()]
            return Choice(columns, classes, "number" if type(labels[0]) is int else "name")
        if len(others) > 1 or len(mentioned) + len(others) != n_classes:
            raise NoColumnError(self._table, columns, others)
        return Choice(columns, [mentioned.get(c, *others[:1]) for c in columns], "name")

    def _from_answers(self, columns: list[int], labels: list[Any]) -> Choice | None:
        """Columns such as ``logit_yes, logit_no``, for the labels 0 and 1 or False and True."""
        answers = [answer_in(self._table.names[column]) for column in columns]
        if None in answers or len(set(answers)) < len(columns):
            return None
        return Choice(columns, labels if answers[-1] else labels[::-1], "number")

    def _hold_scores(self, columns: list[int]) -> bool:
        """Mostly numbers, with no id among them, and not all whole beside likelier fractions."""
        if 2 * len(self._numeric.intersection(columns)) < len(columns):
            return False
        if self._fractional.intersection(columns):
            return not any(map(self._is_id, columns))
        rivals = self._fractional.intersection(self._plausible())
        return not rivals or (
            self._any_sounds_right(columns) and not self._any_sounds_right(rivals)
        )

    def _any_sounds_right(self, columns: Collection[int]) -> bool:
        return any(sounds_like_a_score(self._table.names[column]) for column in columns)

    def _looks_like_scores(self, columns: list[int]) -> bool:
        return self._any_sounds_right(columns) or self._sum_to_one(columns)

    def _sum_to_one(self, columns: list[int]) -> bool:
        """Or to 100. A few rows with a bad cell do not count: they get their own error."""
        values = self._sample[:, columns]
        sums = values.clip(-1, 1000).sum(axis=1)
        # Rounding excuses far less in the mean than in one row.
        tolerance = sum_tolerance(len(columns))
        return bool(len(columns) > 1 and not (values < 0).any()) and any(
            np.mean(fits := np.abs(sums / total - 1) <= tolerance) > 0.8
            and abs(sums[fits].mean() / total - 1) <= tolerance / 2
            for total in (1, 100)
        )

    def _is_zero(self, column: int) -> bool:
        return not self._sample[:, column].any()

    def _is_id(self, column: int) -> bool:
        values = self._sample[:, column]
        if column in self._fractional or len(values) < 3 or not (values >= 0).all():
            return False
        is_distinct = len(set(values)) == len(values)
        return is_distinct and (
            len(values) >= _ROWS_FOR_A_PATTERN or bool(np.all(values[1:] > values[:-1]))
        )

    def _no_column(self, family: dict[int, Any]) -> NoColumnError:
        missing = [label for label in self._labels if label not in family.values()]
        return NoColumnError(self._table, list(family), missing)

    def _misfit(self, columns: list[int] | None = None) -> InputError:
        table, labels = self._table, self._labels
        families = [numbers for numbers in self._numbered_families() if columns is None]
        numbers = max(families, key=len, default={})
        columns = columns or list(numbers.values()) or self._plausible()
        if not columns:
            return InputError(
                f"{table.name} has no column of scores among {table.quote(self._free)}: they hold "
                f"text, ids or other bookkeeping. {_ASK}"
            )
        if len(labels) > max(2, len(columns)):
            known = {str(number) for number in numbers}
            strangers = [label for label in labels if str(label) not in known]
            return NoColumnError(table, columns, strangers or labels)
        if numbers:
            columns = sorted({*columns, *self._plausible()})
        return InputError(
            f"{table.name}: cannot tell which of {table.quote(columns)} are the scores of "
            f"{listing(map(quote, sorted(labels)))}. {_ASK} If a class has no row, name the class "
            "of each column with --classes."
        )
