"""Paths and binary file objects, as the two ends of a saved calibrator."""

import errno
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeAlias

from calib_bnn._records.atomic import FilePath, atomic_write

PathOrFile: TypeAlias = FilePath | IO[bytes] | io.IOBase


def name_of(place: Any) -> str:
    name = os.fspath(place) if is_path(place) else getattr(place, "name", None)
    return repr(name) if name and isinstance(name, str | bytes) else f"The {type(place).__name__}"


def is_path(place: Any) -> bool:
    # Some file objects, such as fsspec's, are path-like as well.
    return isinstance(place, str | bytes | os.PathLike) and not isinstance(place, io.IOBase)


def write_whole(place: Any, content: bytes) -> None:
    if is_path(place):
        with atomic_write(place) as file:
            file.write(content)
        return
    _check_binary(place, "wb", lambda: place.write(b""))
    while content:
        count = place.write(content)
        if not isinstance(place, io.RawIOBase):  # Only these may take a part.
            break
        if not count:
            raise BlockingIOError(errno.EAGAIN, "The stream took no more bytes. Make it blocking.")
        content = content[count:]
    if hasattr(place, "flush"):
        place.flush()


@contextmanager
def reading(place: Any) -> Iterator[Any]:
    """The open file. Only one that is opened here is closed."""
    if isinstance(place, bytes | bytearray) and b"\0" in place:
        raise TypeError("Got a file's content, and not a file. Pass io.BytesIO(content).")
    if is_path(place):
        with open(place, "rb") as file:
            yield file
    else:
        _check_binary(place, "rb", lambda: b"" + place.read(0))
        yield place


def _check_binary(file: Any, mode: str, move_no_bytes: Callable[[], Any]) -> None:
    """Wrappers, such as tempfile's, show their mode only when they are used."""
    action = "read" if mode == "rb" else "write"
    if not hasattr(file, action):
        raise TypeError(f"path must be a path or a binary file object, not {type(file).__name__}.")
    remedy = f"Open it with mode {mode!r}, or use io.BytesIO."
    try:
        move_no_bytes()
    except TypeError as error:
        raise TypeError(
            f"{name_of(file)} is open in text mode, but a saved calibrator is binary. {remedy}"
        ) from error
    except io.UnsupportedOperation as error:
        raise io.UnsupportedOperation(
            f"{name_of(file)} is not open to {action}. {remedy}"
        ) from error
