"""Which columns of a table are the scores, and the class of each. It refuses to guess."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from calib_bnn._inputs import headers
from calib_bnn._inputs.labels import name_columns
from calib_bnn._inputs.named_columns import ColumnChoice, by_numbers, by_order, class_families
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn._inputs.scores import sum_tolerance, sums_to
from calib_bnn.cli._columns.label_column import Label
from calib_bnn.cli._tables.cells import sample_numbers
from calib_bnn.cli._tables.refusals import InputError, Note
from calib_bnn.cli._tables.table import Table

_ASK = "Name them with --scores, as in --scores a,b,c or --scores 'logit_*'."
# With fewer rows, any column may rise steadily or stay within [0, 1] by chance.
_ROWS_FOR_A_PATTERN = 10


class NoColumnError(InputError):
    """The columns are clear, but the labels do not fit them."""

    def __init__(self, table: Table, columns: Sequence[int], labels: Sequence[Label]) -> None:
        self.labels = labels
        self.reason = (
            f"has no score column among {table.quote(columns)}. Correct the label, or name the "
            "columns with --scores and their classes with --classes."
        ) + " For the confidence in a predicted class, add --predicted." * (len(columns) == 1)
        super().__init__(f"{table.name}: the class {quote(labels[-1])} {self.reason}")


def columns_by_pattern(
    table: Table, patterns: Sequence[str], taken: Collection[int], option: str = "--scores"
) -> list[int]:
    """The columns that an option names. The name of an array stands for all its columns."""
    free = {column: table.names[column].lower() for column in table.others(*taken)}
    columns: list[int] = []
    for pattern in patterns:
        found = [column] if (column := table.find(pattern)) is not None else []
        for wildcard in (pattern, f"{pattern}_[0-9]*"):
            found = found or [c for c, name in free.items() if fnmatchcase(name, wildcard.lower())]
        columns += found or [table.require(pattern, option)]
    if len(free.keys() & columns) < len(columns):
        also = ", or names the label or the weight" * (option != "--label")
        also += ", or a covariate" * (option == "--scores")
        raise InputError(f"{option} names a column twice{also}.")
    return columns


def note_columns(
    table: Table,
    columns: list[int],
    classes: list[Any],
    taken: list[int],
    note: Note,
    noun: str = "class",
) -> None:
    pairs = zip(columns, classes[-len(columns) :], strict=True)
    shown = (f"{table.quote([column])} for {noun} {quote(label)}" for column, label in pairs)
    note(f"Scores: {listing(shown)}.")
    if others := table.others(*columns, *taken):
        note(f"Not scores: {table.quote(others)}.")


class ColumnFinder:
    """Finds a column for each of ``labels``, the commonest of which come first."""

    def __init__(self, table: Table, labels: Sequence[Label], taken: Collection[int] = ()) -> None:
        self._table, self._labels, self._free = table, list(labels), table.others(*taken)
        self._sample = sample = sample_numbers(table)
        is_number = (~np.isnan(sample)).mean(axis=0) >= 0.5
        is_fraction = (np.isfinite(sample) & (sample != np.rint(sample))).any(axis=0)
        self._numeric = {column for column in self._free if is_number[column]}
        self._fractional = {column for column in self._numeric if is_fraction[column]}
        self._zeros = {column for column in self._numeric if not sample[:, column].any()}
        self._telling = {c for c in self._free if headers.sounds_like_a_score(table.names[c])}
        self._plausible = self._find_plausible()

    def find(self, given: list[int] | None = None) -> ColumnChoice:
        """Take the most telling kind of evidence that fits, if it points to one set of columns."""
        if given:
            return self._match(given)
        for kind in (self._named, self._numbered, self._remaining):
            choices = list(kind())
            choices = [each for each in choices if self._look_like_scores(each.columns)] or choices
            if len(choices) > 1:
                sets = "; or ".join(self._table.quote(choice.columns) for choice in choices)
                raise InputError(f"{self._table.name}: the scores could be {sets}. {_ASK}")
            if choices:
                return choices[0]
        numbers = max(self._numbered_families(), key=len, default={})
        raise self._misfit(list(numbers.values()) or self._plausible, numbers)

    def find_ranked(self) -> list[int]:
        """The columns of top-k scores, whose number the labels do not tell."""
        sets = [list(numbers.values()) for numbers in self._numbered_families()]
        if not sets and not self._table.has_header and self._plausible:
            return self._plausible
        if len(sets) != 1:
            raise InputError(
                f"{self._table.name}: cannot tell which of {self._table.quote(self._free)} are the "
                "top-k log-probabilities. List them with --scores, the largest first."
            )
        return sets[0]

    def _match(self, columns: list[int]) -> ColumnChoice:
        """The classes of columns that are known to be the scores."""
        for family in self._named_families(columns):
            if len(family) == len(columns) > 1:
                return self._from_names(family)
        for numbers in headers.numbered_families(self._names(columns)):
            if len(numbers) == len(columns) and (choice := self._from_numbers(numbers)):
                return choice
        if choice := self._from_order(columns, is_complete=True):
            return choice
        raise self._misfit(columns, {})

    def _named(self) -> Iterator[ColumnChoice]:
        """Columns such as ``cat, dog`` or ``p_cat, p_dog``."""
        families = []
        for family in self._named_families(self._free):
            labelled = [column for column in family if family[column] in self._labels]
            if not self.hold_scores(labelled):
                continue
            # Other columns of the same form may be classes without a row, or something else.
            is_bare = any(len(self._table.names[c]) == len(str(family[c])) for c in labelled)
            possible = self._fractional | self._zeros if is_bare else self._numeric
            extras = sorted(possible.intersection(family).difference(labelled))
            if self._sum_to_one(labelled):
                extras = [] if is_bare else sorted(self._zeros.intersection(extras))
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

    def _numbered(self) -> Iterator[ColumnChoice]:
        """Columns such as ``logit_0, logit_1``. Features are numbered too, so it takes more."""
        for numbers in self._numbered_families():
            columns = list(numbers.values())
            convinces = set(self._plausible) <= set(columns) or self._look_like_scores(columns)
            if convinces and (choice := self._from_numbers(numbers)):
                yield choice

    def _remaining(self) -> Iterator[ColumnChoice]:
        """The plausible columns, or those of them whose names tell."""
        texts = [label for label in self._labels if isinstance(label, str)]
        names = self._names(self._plausible)
        named = [c for c in names if c in self._telling or headers.label_in(names[c], texts)]
        columns = named if named and not self._sum_to_one(self._plausible) else self._plausible
        sums_to_one = self._sum_to_one(columns)
        if len(columns) == 2 and not sums_to_one and len(self._sample) >= _ROWS_FOR_A_PATTERN:
            values = np.nan_to_num(self._sample[:, columns])
            # Such as two models' probabilities of one class, or a logit beside its probability.
            if ((values >= 0) & (values <= 1)).all(axis=0).any():
                return
        # A lone column without a telling name must have no rival, such as a whole-number "score".
        has_rival = not self._fractional or self._telling & self._numeric
        if not columns or (len(columns) == 1 and not named and has_rival):
            return
        is_complete = sums_to_one or not self._table.has_header
        if choice := self._from_order(columns, is_complete=is_complete):
            yield choice

    def _find_plausible(self) -> list[int]:
        """What is left without text, bookkeeping and, beside fractions, whole numbers."""
        columns = {c for c in self._numeric if not headers.is_bookkeeping(self._table.names[c])}
        if not columns & self._fractional:
            return sorted(c for c in columns if c in self._telling or not self._is_id(c))
        # A forest gives nothing but zeros for a class that it never predicts.
        zeros = set() if self._table.has_header else self._zeros
        return sorted(columns & (self._fractional | zeros))

    def _names(self, columns: Sequence[int]) -> dict[int, str]:
        """Without a header, the name of a column is only its position, which says nothing."""
        names, has_header = self._table.names, self._table.has_header
        return {c: names[c] for c in columns if has_header or not names[c].isdigit()}

    def _named_families(self, columns: list[int]) -> Iterator[dict[int, Any]]:
        if self._table.has_header:
            yield from class_families(self._names(columns), self._labels)

    def _numbered_families(self) -> list[dict[int, int]]:
        families = headers.numbered_families(self._names(self._free))
        return [numbers for numbers in families if self.hold_scores(list(numbers.values()))]

    def _from_names(self, family: dict[int, Any]) -> ColumnChoice:
        if not set(self._labels) <= set(family.values()):
            raise self._no_column(family)
        if len(set(family.values())) < len(family):
            raise InputError(
                f"{self._table.name}: two of {self._table.quote(list(family))} name the same "
                "class. Rename or remove one."
            )
        return ColumnChoice(list(family), list(family.values()), "name")

    def _from_numbers(self, numbers: dict[int, int]) -> ColumnChoice | None:
        columns = list(numbers.values())
        return by_numbers(numbers, self._labels) or self._from_order(columns, is_complete=True)

    def _from_order(self, columns: list[int], *, is_complete: bool) -> ColumnChoice | None:
        """Give the columns to the sorted labels. ``is_complete``: every one is surely a class."""
        if len(self._labels) < len(columns) and not is_complete:
            return None
        try:
            labels = name_columns(np.array(self._labels), max(2, len(columns)), None).tolist()
        except ValueError:
            return None
        choice = by_order(columns, self._names(columns), labels)
        if unnamed := [label for label in labels if label not in choice.classes]:
            raise NoColumnError(self._table, columns, unnamed)
        return choice

    def hold_scores(self, columns: list[int]) -> bool:
        """Mostly numbers, with no id among them, and not all whole beside likelier fractions."""
        if 2 * len(self._numeric.intersection(columns)) < len(columns):
            return False
        if self._fractional.intersection(columns):
            return not any(map(self._is_id, columns))
        rivals = self._fractional.intersection(self._plausible)
        return not rivals or (not self._telling.isdisjoint(columns) and not self._telling & rivals)

    def _look_like_scores(self, columns: list[int]) -> bool:
        return not self._telling.isdisjoint(columns) or self._sum_to_one(columns)

    def _sum_to_one(self, columns: list[int]) -> bool:
        """Or to 100. A few rows with a bad cell do not count: they get their own error."""
        values = self._sample[:, columns].clip(-1, 1000)
        for total in (1, 100) if len(columns) > 1 and not (values < 0).any() else ():
            if (fits := sums_to(total, values)).mean() > 0.8:
                # Rounding excuses far less in the mean than in one row.
                mean = values[fits].sum(axis=1).mean()
                return abs(mean / total - 1) <= sum_tolerance(len(columns)) / 2
        return False

    def _is_id(self, column: int) -> bool:
        values = self._sample[:, column]
        if column in self._fractional or len(values) < 3 or not (values >= 0).all():
            return False
        is_pattern = len(values) >= _ROWS_FOR_A_PATTERN or np.all(values[1:] > values[:-1])
        return bool(is_pattern) and len(set(values)) == len(values)

    def _no_column(self, family: dict[int, Any]) -> NoColumnError:
        missing = [label for label in self._labels if label not in family.values()]
        return NoColumnError(self._table, list(family), missing)

    def _misfit(self, columns: list[int], numbers: dict[int, int]) -> InputError:
        """Why the likeliest ``columns``, which may be a family of ``numbers``, do not do."""
        table, labels = self._table, self._labels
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
            columns = sorted({*columns, *self._plausible})
        return InputError(
            f"{table.name}: cannot tell which of {table.quote(columns)} are the scores of "
            f"{listing(map(quote, sorted(labels)))}. {_ASK} If a class has no row, name the class "
            "of each column with --classes."
        )
