import os
import sys

import pytest
from hypothesis import settings

from fedboost.base.offline import stay_offline

os.environ.setdefault("OMP_NUM_THREADS", "1")
stay_offline()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def scratch_cache(tmp_path_factory):
    """Sites without a store of their own keep one in the user's cache folder."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture
def fedboost(monkeypatch, capsys, tmp_path):
    """Run a command in this process, in an empty folder that holds `table.csv`; return its output.

    With `fails`, it must end with one message and a status other than 0; that is returned instead.
    """
    from fedboost.cli.main import main
    from tests.support import table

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
