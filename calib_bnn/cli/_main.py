"""Running a command, and turning whatever stops it into a message and an exit code."""

import importlib
import json
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from calib_bnn._inputs.extras import require_extra
from calib_bnn.cli._cache import keeping_programs
from calib_bnn.cli._console import Console
from calib_bnn.cli._parser import make_parser

# As a shell reports a process that a signal has ended.
_SIGNAL_EXIT = 128
_BROKEN_PIPE_EXIT = 141
_MISCALIBRATED_EXIT = 3


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``calib-bnn`` with these arguments, or those of the process; return its exit code.

    Only the process's own command turns on JAX's cache, which is a global setting.
    """
    options = make_parser().parse_args(argv)
    console = Console(options.quiet)
    cache = keeping_programs(console) if argv is None else nullcontext()
    try:
        with cache, warnings.catch_warnings(), _cleaning_up_when_terminated():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = console.warn  # type: ignore[assignment]
            if options.command not in ("demo", "export"):
                require_extra("Reading a file", "cli", "pyarrow", "chardet", "clevercsv")
            command = importlib.import_module(f"calib_bnn.cli._{options.command}")
            result, text = command.run(options, console)
        if options.json or text:
            print(json.dumps(result, indent=2) if options.json else _printable(text))
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE_EXIT
    except KeyboardInterrupt:
        return _fail(options.command, "interrupted.", _SIGNAL_EXIT + signal.SIGINT)
    except OSError as error:
        named = f"{error.filename}: {error.strerror}." if error.filename else error
        return _fail(options.command, named)
    except MemoryError:
        return _fail(options.command, "out of memory. Use fewer rows, or --method temperature.")
    except (ImportError, ValueError, RuntimeError) as error:
        return _fail(options.command, error)
    is_failure = getattr(options, "fail_if_miscalibrated", False) and result["miscalibrated"]
    return _MISCALIBRATED_EXIT if is_failure or result.get("alarm") else 0


def _fail(command: str, message: Any, code: int = 1) -> int:
    print(f"calib-bnn {command}: error: {message}", file=sys.stderr)
    return code


def _printable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def _cleaning_up_when_terminated() -> Iterator[None]:
    """Let ``kill`` unwind the stack, which removes temporary files."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNAL_EXIT + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
