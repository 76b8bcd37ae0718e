"""What the commands say on stderr, and the error that ends them."""

import sys
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

from tqdm import tqdm

_LONGEST_QUOTE = 60


class InputError(ValueError):
    """Something that the user can put right. The message says how."""


class Console:
    """Notes and progress, which ``quiet`` hides, and warnings, which it does not."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.shows_bars = not quiet and sys.stderr.isatty()
        self._warned: set[str] = set()

    def note(self, message: str) -> None:
        if not self.quiet:
            tqdm.write(message, file=sys.stderr)

    def warn(self, message: Any, *_: Any) -> None:
        """Also stands in for ``warnings.showwarning``."""
        if str(message) not in self._warned:
            self._warned.add(str(message))
            tqdm.write(f"warning: {message}", file=sys.stderr)

    def row_bar(self, action: str, total: int) -> tqdm:
        # In a log, a line every half minute shows life without flooding it.
        pause = 0.2 if self.shows_bars else 30
        return tqdm(
            desc=action,
            total=total,
            unit=" rows",
            unit_scale=True,
            leave=False,
            disable=self.quiet,
            delay=pause,
            mininterval=pause,
            maxinterval=2 * pause,
        )


def quote(value: Any) -> str:
    """A user's text, cut short and with control characters made visible."""
    text = str(value)
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


def listing(items: Iterable[str], limit: int = 12) -> str:
    shown = list(items)
    if len(shown) > limit:
        shown = [*shown[: limit - 1], f"... {shown[-1]} ({len(shown)} in all)"]
    return ", ".join(shown) or "none"


def require_extra(command: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"calib-bnn {command} needs {' and '.join(missing)}: pip install {' '.join(missing)}"
        )
