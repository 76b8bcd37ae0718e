import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from calib_bnn.cli import main
from tests.report.conftest import few_resamples  # noqa: F401


class Shell:
    """Runs commands in this process, in an empty folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        self.out, self.err = self._capsys.readouterr()
        return code

    def result(self, *arguments):
        assert self.run(*arguments, "--json") == 0, self.err
        return json.loads(self.out)

    def refusal(self, *arguments):
        before = {path: path.read_bytes() for path in Path().iterdir()}
        assert self.run(*arguments, "--quiet") == 1, self.err
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
        return self.err

    def fit(self, table, *options, label="label"):
        return self.result(*self.fit_command(table, *options, label=label))

    def fit_command(self, table, *options, label="label"):
        return [
            "fit",
            table,
            "--label",
            label,
            "--method",
            "temperature",
            "-o",
            "m.calib",
            *options,
        ]


@pytest.fixture(autouse=True)
def no_rivals(monkeypatch):
    """``report`` would cross-validate five more methods, which tests/report covers."""
    no_list = SimpleNamespace(default_candidates=lambda *_: [])
    monkeypatch.setattr("calib_bnn.report._methods.AutoCalibrator", no_list)


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)
