import json

import pytest

from fastuq._cli import main
from tests.commands import made


class Command:
    """Runs a command line in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def raw(self, line):
        self.capsys.readouterr()
        code = main(line.split())
        return (code, *self.capsys.readouterr())

    def __call__(self, line):
        """The summary of a command that must succeed."""
        code, out, err = self.raw(f"{line} --json --debug")
        assert code == 0, err
        return json.loads(out)

    def error(self, line):
        """The one line of a command that must fail."""
        code, out, err = self.raw(f"{line} --quiet")
        assert code != 0
        assert out == ""
        assert err.startswith("fastuq: error: ")
        assert err.count("\n") == 1
        assert "--debug" not in err, "the error was not foreseen"
        return err


@pytest.fixture
def fastuq(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def pair(fastuq):
    """A forecast and its observations, also as f.nc and o.nc."""
    forecast, obs = made.ensemble(), made.observations()
    forecast.to_netcdf("f.nc")
    obs.to_netcdf("o.nc")
    return forecast, obs
