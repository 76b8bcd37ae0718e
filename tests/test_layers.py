"""A module imports only the layers before its own, and only public parts of scikit-learn."""

import ast
from pathlib import Path

import pytest

import calib_bnn

LAYERS = [
    "core",
    "metrics",
    "decisions",
    "scaling",
    "nonparametric",
    "bnn",
    "gp",
    "meta",
    "datasets",
    "plots",
    "regression",
    "persistence",
    "export",
    "report",
    "cli",
    "__main__",
]
ROOT = Path(calib_bnn.__file__).parent
MODULES = sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.py"))
MODULES.remove(Path("__init__.py"))


def layer(name):
    is_core = (name.startswith("_") and name != "__main__") or name == "exceptions"
    return LAYERS.index("core" if is_core else name)


def imported_names(module):
    for node in ast.walk(ast.parse((ROOT / module).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_imports(module):
    own = layer(module.parts[0].removesuffix(".py"))
    for package, *path in imported_names(module):
        if package == "calib_bnn":
            assert layer(path[0]) <= own, f"{module} imports the later layer {path[0]}"
        if package == "sklearn":
            assert not any(part.startswith("_") for part in path), f"{module} imports {path}"
