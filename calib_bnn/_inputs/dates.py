"""Dates written as text. Covariates, segments and the shell all read them here."""

import datetime
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.missing import reads_as_missing
from calib_bnn._inputs.quoting import quote

# Among more values than this, one that does not fit is a slip, and no category of its own.
MOST_GRADES = 24
_DECADES = 15
# In two digits these could be years of birth, or of maturity.
_TWO_CENTURIES = range(2045, 2069)

OR_AS_CATEGORIES = (
    "; or, if they are names, give the column a categorical type (--categorical in fit and report)"
)

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
# Such as 1.2.10, which is a date only among others.
_VERSION = re.compile(r"(\d[-.]\d\d?|\d\d[-.]\d)[-.]\d\d?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/. ])\s?(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"(?:\2|[.,]? )(\d{1,4})\.?"
    r"(?:(?:t|,? )(\d\d?)((?::\d\d){1,2}(?:[.,]\d+)?) ?([ap]m)? ?(z|utc|gmt|[-+][\d:]{2,5})?)?"
)


class DateError(ValueError):
    """``text`` stands among dates, and cannot be read as one."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__(f"{quote(text)} {cause}")
        self.text = text


class _Parts(NamedTuple):
    fields: tuple[str, str, str]
    orders: tuple[str, ...]  # in which the fields could stand, such as "dmy"
    time: str
    is_afternoon: bool | None


def _split(text: str) -> _Parts | None:
    text = re.sub(r"^(\d\d)([a-z]{3})(\d\d)", r"\1-\2-\3", text.lower())  # As SAS writes them.
    if not (found := _DATE.fullmatch(" ".join(text.split()))):
        return None
    first, mark, second, third, hour, rest, half, zone = found.groups("")
    if first.isalpha() or second.isalpha():
        orders = ["mdy"] if first.isalpha() else ["ymd"] if len(first) == 4 else ["dmy"]
    elif len(first) == 4:
        orders = ["ymd"]
    else:
        # Only those who put the day first write points.
        orders = ["dmy"] + ["mdy"] * (mark != ".") + ["ymd"] * (len(first) == len(third) == 2)
    time = f"{hour:0>2}{rest or ':00'}{'+00:00' if zone.isalpha() else zone}"
    return _Parts((first, second, third), tuple(orders), time, half == "pm" if half else None)


def _moment(parts: _Parts, order: str) -> datetime.datetime | None:
    """A form that has only one order is read in that."""
    order = parts.orders[0] if len(parts.orders) == 1 else order
    if order not in parts.orders:
        return None
    year, month, day = (parts.fields[order.index(field)] for field in "ymd")
    names = [str(place + 1) for place, name in enumerate(_MONTHS) if name.startswith(month)]
    if len(year) not in (2, 4):
        return None
    try:
        century = 0 if len(year) == 4 else 1900 if int(year) > 68 else 2000  # As POSIX has it.
        date = datetime.date(century + int(year), int(names[0] if names else month), int(day))
        time = datetime.time.fromisoformat(parts.time)
    except ValueError:
        return None
    if parts.is_afternoon is not None:
        time = time.replace(hour=time.hour % 12 + 12 * parts.is_afternoon)
    return datetime.datetime.combine(date, time)


def are_dates(texts: Iterable[str]) -> bool:
    """For the distinct values of a column. Among many dates, a word is a slip."""
    filled = [text for text in texts if not reads_as_missing(text)]
    most = max(MOST_GRADES, len(filled) // 2)
    n_dates = 0
    for n_seen, text in enumerate(filled, 1):
        parts = None if _VERSION.fullmatch(text) else _split(text)
        n_dates += bool(parts and any(_moment(parts, order) for order in parts.orders))
        if n_dates > MOST_GRADES or n_seen - n_dates > most:
            break
    return n_dates > MOST_GRADES or n_dates == len(filled) > 0


def may_need_order(texts: list[str]) -> bool:
    """False for the start of a column whose dates have one order, as 2025-01-31 has."""
    forms = [parts for parts in map(_split, texts[:1000]) if parts]
    return not forms or any(len(parts.orders) > 1 for parts in forms)


def find_order(texts: Iterable[str], usual: str = "") -> str:
    """``"dmy"``, ``"mdy"`` or ``"ymd"`` for a column such as 31/01/2025, or "" if it needs none.

    The ``usual`` order is taken wherever the values allow it.
    """
    years: dict[str, set[int]] = {"dmy": set(), "mdy": set(), "ymd": set()}
    example = ambiguous = ""
    iso_days: set[int] = set()
    for text in texts:
        if _ISO_DATE.fullmatch(text):
            iso_days.add(int(text[8:10]))
            continue
        if (parts := _split(text)) is None or len(parts.orders) == 1:
            continue
        moments = {order: found for order in years if (found := _moment(parts, order))}
        if not moments:
            cause = (
                f"cannot be a date in the order of {quote(example)}" if example else "is no date"
            )
            raise DateError(text, f"{cause}. Write every date as in 2025-01-31.")
        if len(moments) < len(years):
            example = text
        if not ambiguous and len({moments.get(order) for order in ("dmy", "mdy")} - {None}) > 1:
            ambiguous = text
        years = {order: years[order] | {moment.year} for order, moment in moments.items()}
    if example and iso_days and max(iso_days) <= 12 and not ambiguous:
        raise DateError(
            example,
            "is text among dates whose days are all 12 or less, as where a spreadsheet has swapped "
            "the day and the month wherever it could. Import the dates again in the right order.",
        )
    if not any(years.values()) or usual in years:
        return usual
    spans = {order: max(seen) - min(seen) for order, seen in years.items()}
    # The year seldom comes first in two digits. Days that are taken for years span decades.
    others = [order for order in spans if order != "ymd"]
    if "ymd" in spans and all(spans[order] > spans["ymd"] + _DECADES for order in others):
        return "ymd"
    if ambiguous and len(others) > 1:
        raise DateError(
            ambiguous,
            "could have the day or the month first, and no date of the column tells which. Write "
            f"the dates as in 2025-01-31{OR_AS_CATEGORIES}.",
        )
    return others[0]


def settle_order(texts: list[str], found: str, earlier: str) -> str:
    """The order that a stream's later dates must have. 01/01/2025 shows none."""
    if earlier and found != earlier:
        example = next(text for text in texts if (p := _split(text)) and not _moment(p, earlier))
        raise DateError(
            example,
            "has the day and the month in another order than earlier dates. Write it so too.",
        )
    is_open = not earlier and found == "dmy" and find_order(texts, "mdy") == "mdy"
    return "" if is_open else found


def read_dates(texts: list[str], order: str, *, on_clock: bool = False) -> NDArray[Any]:
    """In UTC where a text gives its zone, unless the time ``on_clock`` is wanted."""
    if all(not text or _ISO_DATE.fullmatch(text) for text in texts):
        with suppress(ValueError):  # NumPy is far quicker, but does not say which text is at fault.
            return np.array(texts, "datetime64[us]")
    moments: list[Any] = []
    for text in texts:
        parts = _split(text)
        moment = parts and _moment(parts, order)
        if moment and moment.year in _TWO_CENTURIES and str(moment.year) not in text:
            raise DateError(text, "could be of either century. Write the year in four digits.")
        if moment and moment.tzinfo:
            shift = datetime.timedelta() if on_clock else moment.utcoffset()
            moments.append(np.datetime64(moment.replace(tzinfo=None)) - np.timedelta64(shift))
        elif moment or reads_as_missing(text):
            moments.append(moment)
        else:
            raise DateError(text, "is not a date. Write it as in 2025-01-31, or leave it empty.")
    return np.array(moments, "datetime64[us]")
