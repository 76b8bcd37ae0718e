"""Results on disk, one line each, so that an interrupted run resumes."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Store:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        # What follows the last newline is empty, or a line that an interruption cut short.
        *lines, rest = path.read_text().split("\n") if path.exists() else [""]
        if rest:
            path.write_text("".join(f"{line}\n" for line in lines))
        self.results = dict(map(json.loads, lines))

    def get(self, key: str, compute: Callable[..., Any], *args: Any) -> Any:
        """The stored result under ``key``, computed first if there is none."""
        if key not in self.results:
            start = time.perf_counter()
            line = json.dumps([key, compute(*args)])
            with self.path.open("a") as file:
                file.write(f"{line}\n")
            self.results[key] = json.loads(line)[1]
            print(f"{time.perf_counter() - start:7.1f} s  {key}", file=sys.stderr)
        return self.results[key]
