"""Users' text in messages."""

from collections.abc import Iterable
from typing import Any

_LONGEST_QUOTE = 60


def quote(value: Any) -> str:
    """A user's text, cut short and with control characters made visible."""
    text = str(value)
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


def listing(items: Iterable[str], limit: int = 12) -> str:
    shown = list(items)
    if len(shown) > limit:
        shown = [*shown[: limit - 1], f"... {shown[-1]} ({len(shown)} in all)"]
    return ", ".join(shown) or "none"
