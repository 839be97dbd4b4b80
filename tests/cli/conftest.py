import sys

import pytest

from fedboost.cli.main import main
from tests.support import table


@pytest.fixture
def fedboost(monkeypatch, capsys, tmp_path):
    """Run a command in this process, in an empty folder that holds `table.csv`; return its output.

    With `fails`, it must end with one message and a status other than 0; that is returned instead.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("COLUMNS", "200")
    table().to_csv("table.csv", index=False)

    def run(line, *more, fails=False):
        monkeypatch.setattr(sys, "argv", ["fedboost", *line.split(), *map(str, more)])
        if not fails:
            main()
            return capsys.readouterr().out
        with pytest.raises(SystemExit) as caught:
            main()
        assert caught.value.code
        return f"{caught.value.code}\n{capsys.readouterr().err}"

    return run
