"""Packages that only an extra installs."""

from importlib import import_module


def require_extra(purpose: str, extra: str, *packages: str) -> None:
    """Import ``packages``, or say which of them ``purpose`` lacks and how to get them."""
    missing = []
    for package in packages:
        try:
            import_module(package.replace("-", "_"))
        except ModuleNotFoundError:
            missing.append(package)
    if missing:
        raise ImportError(
            f"{purpose} needs {' and '.join(missing)}, from the extra calib-bnn[{extra}]: "
            f"pip install {' '.join(missing)}"
        )
