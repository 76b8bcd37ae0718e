"""The container: a ZIP file of one JSON manifest and numbered ``.npy`` arrays."""

import hashlib
import io
import json
import re
import shutil
import struct
import zipfile
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from calib_bnn._records.state import FORMAT_VERSION, check_format_version
from calib_bnn._version import __version__
from calib_bnn.exceptions import StorageError

FORMAT = "calib-bnn"
MANIFEST = "calibrator.json"

_ZIP_START = b"PK\x03\x04"
# An archive's last record: its directory's size and offset, and the length of a comment.
_ZIP_END = re.compile(rb"PK\x05\x06(?=.{8}(.{10}))", re.DOTALL)
_PICKLE_START = b"\x80"
# We store without compression; this allows for a repacked file, and bounds what a bomb unpacks to.
_MOST_GROWTH = 100


def write_archive(file: BinaryIO, tree: Any, arrays: Sequence[NDArray[Any]]) -> None:
    blobs = [_to_npy(array) for array in arrays]
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "n_arrays": len(blobs),
        "sha256": _digest(tree, blobs),
        "calibrator": tree,
    }
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so the same calibrator always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for index, blob in enumerate(blobs):
            archive.writestr(zipfile.ZipInfo(f"{index}.npy"), blob)


def take_archive(file: BinaryIO, *, is_whole_file: bool) -> bytes:
    """The archive at the file's position. Given more, ``zipfile`` would read the last one."""
    position = file.tell() if _can_seek(file) else None
    start = file.read(len(_ZIP_START))
    if not start and not is_whole_file and position != 0:
        raise StorageError(
            "is empty from its position on. After a save or a read, rewind it with seek(0), or "
            "open it again."
        )
    _check_start(start)
    (buffer := io.BytesIO()).write(start)
    shutil.copyfileobj(file, buffer)
    content = buffer.getvalue()
    length = _first_length(content)
    if is_whole_file and content.startswith(_ZIP_START, length):
        raise StorageError(
            "holds several archives, one after another. Open it with mode 'rb', and call load on "
            "that file object once for each."
        )
    if position is not None and length < len(content):
        file.seek(position + length)
    return content[:length]


def _can_seek(file: Any) -> bool:
    try:
        return bool(file.seekable()) and file.tell() >= 0
    except (AttributeError, OSError):  # A member of a streamed tar file cannot even say.
        return False


def _first_length(content: bytes) -> int:
    for end in _ZIP_END.finditer(content):
        size, offset, comment_length = struct.unpack("<IIH", end[1])
        if offset + size == end.start():
            return end.end(1) + comment_length
    return len(content)


def read_archive(content: bytes) -> tuple[Any, list[NDArray[Any]], int]:
    """The tree, its arrays and its format. A ``StorageError``'s message follows the file's name."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if MANIFEST not in archive.namelist():
            raise _foreign(f"a ZIP or .npz archive without {MANIFEST}")
        if sum(member.file_size for member in archive.infolist()) > _MOST_GROWTH * len(content):
            raise ValueError("it claims far more content than its size allows")
        manifest = json.loads(_read_member(archive, MANIFEST))
        _check_format(manifest)
        blobs = [_read_member(archive, f"{index}.npy") for index in range(manifest["n_arrays"])]
    if _digest(manifest["calibrator"], blobs) != manifest["sha256"]:
        raise ValueError("its content does not match its checksum")
    arrays = [np.lib.format.read_array(io.BytesIO(blob), allow_pickle=False) for blob in blobs]
    return manifest["calibrator"], arrays, manifest["format_version"]


def _to_npy(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _digest(tree: Any, blobs: Sequence[bytes]) -> str:
    digest = hashlib.sha256(json.dumps(tree, sort_keys=True, separators=(",", ":")).encode())
    for blob in blobs:
        digest.update(blob)
    return digest.hexdigest()


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)


def _check_start(start: bytes) -> None:
    if not start:
        raise _foreign("empty")
    if start.startswith(_PICKLE_START):
        raise _foreign("a pickle or joblib file, which could run code and is never opened here")
    if not _ZIP_START.startswith(start):
        raise _foreign(f"a file of another kind, starting with {start!r}")


def _check_format(manifest: dict[str, Any]) -> None:
    if manifest["format"] != FORMAT:
        raise _foreign(f"in the format {manifest['format']!r}")
    check_format_version(manifest["format_version"])


def _foreign(what: str) -> StorageError:
    return StorageError(
        f"is not a saved calibrator: it is {what}. Pass a file written by calib_bnn.save or by "
        "calib-bnn fit."
    )
