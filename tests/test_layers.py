"""A package imports only the layers before its own, and none of another package's privates."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import calib_bnn

LAYERS = """
_version exceptions _inputs _records _devices _inference _core _covariates _processes _wrapping
_evaluation _drawing metrics decisions monitoring scaling nonparametric bnn gp online meta
datasets plots regression persistence export report cli __main__
""".split()  # noqa: SIM905
ROOT = Path(calib_bnn.__file__).parent


def read_imports(sources):
    """For each module, every dotted name that it imports, inside functions too."""

    def names(source):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, "imports are absolute"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)

    return {module: set(names(source)) for module, source in sources.items()}


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


IMPORTS = read_imports({module_name(p): p.read_text(encoding="utf-8") for p in ROOT.rglob("*.py")})


def package_of(name):
    """One of ours, or another distribution."""
    parts = name.split(".")
    return ".".join(parts[: 2 if parts[0] == "calib_bnn" else 1])


def private_imports(imports):
    def is_private(name):
        below = name.removeprefix(package_of(name)).split(".")
        return any(part.startswith("_") and not part.endswith("__") for part in below)

    pairs = ((module, name) for module, names in imports.items() for name in names)
    return sorted(p for p in pairs if package_of(p[0]) != package_of(p[1]) and is_private(p[1]))


def imports_of_later_layers(imports):
    def layer(name):
        return len(LAYERS) if name == "calib_bnn" else LAYERS.index(name.split(".")[1])

    pairs = ((module, name) for module, names in imports.items() for name in names)
    return sorted(p for p in pairs if p[1].startswith("calib_bnn") and layer(p[1]) > layer(p[0]))


def find_cycle(imports):
    graph = {
        module: {name if name in imports else name.rpartition(".")[0] for name in names}
        for module, names in imports.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


CHECKS = [private_imports, imports_of_later_layers, find_cycle]


@pytest.mark.parametrize("check", CHECKS)
def test_the_package_keeps_the_rule(check):
    assert len(IMPORTS) > 200
    assert check(IMPORTS) == []


@pytest.mark.parametrize(
    ("check", "module", "line"),
    [
        (private_imports, "plots._cost", "from calib_bnn.metrics._names import METRICS"),
        (private_imports, "plots._cost", "from calib_bnn.metrics import _names"),
        (private_imports, "plots._cost", "from calib_bnn._core.maps import _Sum"),
        (private_imports, "plots._cost", "from sklearn.utils._param_validation import Interval"),
        (imports_of_later_layers, "_inputs.arrays", "import calib_bnn._core.maps"),
        (imports_of_later_layers, "metrics._names", "from calib_bnn.bnn import BNNCalibrator"),
        (find_cycle, "_inputs.arrays", "from calib_bnn._core.maps import Map"),
        (find_cycle, "_core.maps", "def lazy():\n    from calib_bnn._core import estimator"),
    ],
)
def test_one_wrong_import_is_found(check, module, line):
    assert check(IMPORTS | read_imports({f"calib_bnn.{module}": line}))
