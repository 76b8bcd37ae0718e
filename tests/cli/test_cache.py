"""The shell keeps JAX's compiled programs between runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import calib_bnn
from calib_bnn.cli import main
from tests.cli.samples import NAMES, frame

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's cache folder")

# A whole fit would compile for seconds, so the command is two small programs.
SCRIPT = """if True:
    import sys, types
    def run(options, console):
        import jax
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        value = float(jax.jit(lambda x: x * x)(3.0)) + float(jax.jit(lambda x: -x)(4.0))
        return {"value": value, "hits": events.count("/jax/compilation_cache/cache_hits")}, ""
    sys.modules["calib_bnn.cli._demo"] = types.SimpleNamespace(run=run)
    from calib_bnn.cli import main
    sys.exit(main())
"""


@pytest.fixture(autouse=True)
def root(shell, monkeypatch, tmp_path):
    """The shell's folder, for a user who has told JAX nothing."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    monkeypatch.setattr(os, "environ", kept | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    return tmp_path / "cache" / "calib-bnn"


@pytest.fixture
def fit_command(shell):
    frame(NAMES).to_csv("in.csv", index=False)
    return [*shell.fit_command("in.csv"), "--quiet"]


@pytest.fixture
def fit_as_program(fit_command, monkeypatch, capsys):
    def run(**environment):
        os.environ.update(environment)
        monkeypatch.setattr(sys, "argv", ["calib-bnn", *fit_command])
        assert main() == 0
        return capsys.readouterr().err

    return run


def in_new_process():
    environment = os.environ | {"PYTHONPATH": str(Path(calib_bnn.__file__).parents[1])}
    command = [sys.executable, "-c", SCRIPT, "demo", "--json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    result = json.loads(done.stdout)
    assert result["value"] == 5
    return result["hits"], done.stderr


def test_a_second_run_loads_whole_programs_and_clears_a_damaged_one(root):
    assert in_new_process() == (0, "")
    assert root.stat().st_mode & 0o777 == 0o700
    _, entry = root.glob("jax/*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    hits, said = in_new_process()
    assert hits == 1
    cause, remedy = said.splitlines()
    assert cause.startswith("warning: Error reading")
    assert "starts afresh" in remedy
    assert not entry.exists()


def test_a_call_with_arguments_changes_nothing_global(root, fit_command):
    before = dict(os.environ)
    assert main(fit_command) == 0
    assert os.environ == before
    assert not root.exists()


@pytest.mark.parametrize(
    "choice", [{"JAX_ENABLE_COMPILATION_CACHE": "False"}, {"JAX_COMPILATION_CACHE_DIR": "mine"}]
)
def test_the_users_own_choice_stands(choice, root, fit_as_program):
    assert fit_as_program(**choice) == ""
    assert choice.items() <= os.environ.items()
    assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ
    assert not root.exists()


def test_the_size_is_limited(fit_as_program):
    fit_as_program()
    assert os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] == "100000000"


def test_an_older_jaxlib_means_no_cache(fit_as_program, monkeypatch):
    monkeypatch.setattr("calib_bnn.cli._cache.version", lambda _: "0.9.2")
    assert fit_as_program() == ""
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_a_home_that_cannot_be_written_means_no_cache(root, fit_as_program):
    root.parent.touch()  # Permissions would not stop the superuser.
    assert fit_as_program() == ""
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_a_folder_that_others_can_write_to_is_not_used(root, fit_as_program):
    root.mkdir(parents=True)
    root.chmod(0o777)
    assert "open to other users" in fit_as_program()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
