"""What a report was made from, for whoever signs it."""

import datetime
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calib_bnn._inputs.labels import headers_of
from calib_bnn._inputs.quoting import listing
from calib_bnn._version import __version__
from calib_bnn.report._evidence import plain_label


def provenance(calibrator: Any, settings: dict[str, Any], **columns: Any) -> dict[str, Any]:
    """``columns`` are the arrays by their role. Those without names are left out."""
    described = " ".join(calibrator.__repr__(N_CHAR_MAX=10_000).split())
    return {
        "date": datetime.date.today().isoformat(),
        "version": __version__,
        "files": [],
        "columns": {role: names for role, data in columns.items() if (names := _names(data))},
        "settings": {"calibrator": described} | plain_settings(settings),
    }


def plain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, as JSON can hold them."""
    return {
        name: list(map(plain_label, value)) if isinstance(value, list) else plain_label(value)
        for name, value in settings.items()
        if value is not None
    }


def describe_file(role: str, name: str) -> dict[str, Any]:
    """A pipe can be read only once, so it has no hash."""
    if name == "-" or not Path(name).is_file():
        return {"role": role, "name": "standard input" if name == "-" else name, "sha256": None}
    with open(name, "rb") as file:
        return {
            "role": role,
            "name": name,
            "sha256": hashlib.file_digest(file, "sha256").hexdigest(),
        }


def entries(made: dict[str, Any]) -> list[tuple[str, str]]:
    """As the text and the page list them. Quoting makes control characters visible."""
    found = [("Made", f"{made['date']}, by calib-bnn {made['version']}")]
    for file in made["files"]:
        checksum = f"SHA-256 {file['sha256']}" if file["sha256"] else "a stream, so not hashed"
        found.append((f"{file['role'].capitalize()} file", f"{file['name']!r}, {checksum}"))
    for role, names in made["columns"].items():
        found.append((role.capitalize(), listing(map(repr, names))))
    settings = dict(made["settings"])
    found.append(("Calibrator", settings.pop("calibrator")))
    return [*found, ("Settings", ", ".join(f"{key}={value!r}" for key, value in settings.items()))]


def _names(data: Any) -> list[str]:
    names = list(data) if isinstance(data, dict) else headers_of(data)
    return [str(name) for name in names or [getattr(data, "name", None)] if name not in (None, "")]
