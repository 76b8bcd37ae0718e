"""Keeping JAX's compiled programs from one run of the shell to the next."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from calib_bnn.cli._console import Console

_MOST_BYTES = 100_000_000
# On some Intel processors, earlier ones print a false error for every program that they load.
_LEAST_JAXLIB = [0, 10, 2]
# As JAX reads a flag.
_FALSE = ("0", "f", "false", "n", "no", "off")


@contextmanager
def keeping_programs(console: Console) -> Iterator[None]:
    """Turn the cache on for this process. JAX reads these variables if it is ever imported."""
    folder = None
    if os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "true").lower() not in _FALSE:
        # JAX would keep only programs that took a second to compile.
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _own_folder(console)):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
    try:
        yield
    finally:
        # JAX never replaces a damaged entry, so it would warn of it in every run.
        if folder and any("persistent compilation cache" in text for text in console.warned):
            shutil.rmtree(folder, ignore_errors=True)
            console.warn(
                f"The programs were compiled anew, and the cache in {folder} starts afresh."
            )


def _own_folder(console: Console) -> Path | None:
    """A folder that only this user can write to, or None where there can be none."""
    try:
        import filelock  # noqa: F401  JAX needs it to limit the size.
        from platformdirs import user_cache_path

        if [int(part) for part in re.findall(r"\d+", version("jaxlib"))] < _LEAST_JAXLIB:
            return None
        root = user_cache_path("calib-bnn", appauthor=False)
        if not root.is_absolute():  # Without a home, "~" stays as it is.
            return None
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = root.stat()
    except (ImportError, OSError, RuntimeError):
        return None
    if not os.access(root, os.W_OK):
        return None
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        console.warn(
            f"{root} is open to other users, and compiled programs are code, so none are kept "
            "there. Delete it, or set JAX_ENABLE_COMPILATION_CACHE=false."
        )
        return None
    return root / "jax"
