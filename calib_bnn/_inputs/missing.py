"""What stands for a missing value."""

from typing import Any

# As spreadsheets, R, SQL and Weka write it. A category may have such a name: NA is also Namibia.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?", "-")
_NULLS = ("nan", "NaN", "<NA>", "NaT")
# What NumPy makes of a null when it turns a whole column into text.
PRINTED_NULLS = ("", "None", *_NULLS)


def is_null(value: Any) -> bool:
    """None, or the missing value of NumPy, pandas or Decimal; also once it has become text."""
    return value is None or str(value) in _NULLS


def is_blank(value: Any) -> bool:
    """What is missing in any column."""
    return value in ("", "nan") if isinstance(value, str) else is_null(value)


def reads_as_missing(value: Any) -> bool:
    """What is missing where a number, a date or an identifier should stand."""
    return value is None or str(value).strip().lower() in MISSING_WORDS
