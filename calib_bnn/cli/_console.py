"""What the commands say on stderr."""

import sys
from typing import Any

from tqdm import tqdm


class Console:
    """Notes and progress, which ``quiet`` hides, and warnings, which it does not."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.shows_bars = not quiet and sys.stderr.isatty()
        self.warned: set[str] = set()

    def note(self, message: str) -> None:
        if not self.quiet:
            tqdm.write(message, file=sys.stderr)

    def warn(self, message: Any, *_: Any) -> None:
        """Also stands in for ``warnings.showwarning``."""
        if str(message) not in self.warned:
            self.warned.add(str(message))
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
