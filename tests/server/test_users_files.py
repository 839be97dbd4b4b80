"""No command removes or replaces a file that it did not write."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from fedboost import FedBoost, FedBoostError, Run, simulate
from fedboost.base.manifest import MANIFEST
from fedboost.cli.main import cli
from fedboost.runs.folder import RunFolder
from tests.support import Wire, models, pool, sites, weights_on

FIRST = Path(__file__).parents[1] / "fixtures/format-1"
NAMES = [path.name for path in (FIRST / "finished").iterdir() if path.is_file()] + ["report.html"]


def invoke(*words):
    CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    simulate(FedBoost(pool(), method="exact"), sites(), 3, test=sites(), out=out)
    return out


@pytest.mark.parametrize("stored", ["format-1/finished", "format-2/joint-finished", None])
def test_a_run_of_any_release_is_cleared_whole(finished, tmp_path, stored):
    out = shutil.copytree(FIRST.parent / stored if stored else finished, tmp_path / "run")
    assert (out / MANIFEST).exists() == (stored is None)
    RunFolder(out).clear()
    assert not out.exists()


def test_a_file_that_looks_like_a_runs_is_kept_once_the_user_has_changed_it(finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "run")
    with (out / "weights.csv").open("a") as file:
        file.write("my own note,0\n")
    before = contents(out)
    with pytest.raises(FedBoostError, match=r"weights\.csv .* has been changed"):
        simulate(FedBoost(pool()), sites(), 1, out=out, overwrite=True)
    assert contents(out) == before


def test_a_run_is_replaced_after_its_page_is_renewed_and_its_settings_edited(finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "run")
    for name in ("report.html", "experiment.toml"):
        with (out / name).open("a") as file:
            file.write("\n")
    simulate(FedBoost(pool()), sites(), 1, out=out, overwrite=True)
    assert len(Run.load(out).history) == 1


def test_a_kill_at_any_step_of_replacing_a_run_leaves_it_replaceable(
    finished, tmp_path, monkeypatch
):
    """The folder is copied before each rename and removal, as a kill then would leave it."""
    out = shutil.copytree(FIRST / "finished", tmp_path / "run")
    killed = []

    def copying_first(step):
        def wrapped(path, *arguments, **options):
            killed.append(shutil.copytree(out, tmp_path / f"killed-{len(killed)}"))
            return step(path, *arguments, **options)

        return wrapped

    monkeypatch.setattr("fedboost.runs.report.page.write_report", lambda *_: None)  # which is slow
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying_first(Path.replace))
        patch.setattr(Path, "unlink", copying_first(Path.unlink))
        simulate(FedBoost(models()[:2]), sites(), 1, out=out, overwrite=True)
    assert {RunFolder(path).resumable for path in killed} == {False, True}
    for path in killed:
        with RunFolder(path).claimed(overwrite=False, resume=True):
            pass
        RunFolder(path).clear()
        assert not path.exists()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("flag", ["overwrite", "resume", None])
@pytest.mark.parametrize("beside_a_run", [False, True])
def test_a_users_file_with_the_name_of_a_runs_is_kept(finished, tmp_path, name, flag, beside_a_run):
    if beside_a_run:
        shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    before = contents(tmp_path)
    with pytest.raises(FedBoostError, match=r"no run's folder|never replaced|give --"):
        simulate(FedBoost(pool()), sites(), 1, out=tmp_path, **({flag: True} if flag else {}))
    assert contents(tmp_path) == before


def test_overwriting_a_run_keeps_what_was_added_to_its_pool(finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "run")
    (out / "pool/more").mkdir()
    mine = [out / "pool/notes.txt", out / "pool/more/0000-x.skops", out / ".lock"]
    mine += [next(out.glob("pool/0003-*")), out / "pool/added.skops"]
    for path in mine:
        path.write_text("mine")
    simulate(FedBoost({"only": models()[0]}), sites(), 1, out=out, overwrite=True)
    assert Run.load(out).pool.names == ("only",)
    RunFolder(out).clear()
    assert {path for path in out.rglob("*") if path.is_file()} == set(mine)
    assert [path.read_text() for path in mine] == ["mine"] * 5


def test_a_file_in_the_way_of_a_new_predictor_stops_the_run_with_the_old_one_whole(
    finished, tmp_path
):
    out = shutil.copytree(finished, tmp_path / "run")
    (out / "pool/0000-only.skops").write_text("mine")
    before = contents(out)
    with pytest.raises(FedBoostError, match=r"0000-only\.skops is not a file that fedboost wrote"):
        simulate(FedBoost({"only": models()[0]}), sites(), 1, out=out, overwrite=True)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["page.html", "weights.png", "weights.svg", "weights.pdf"])
def test_a_report_replaces_only_its_own_page_and_figures(finished, tmp_path, name):
    (tmp_path / name).write_text("mine")
    flags = ["--out", tmp_path / "page.html", "--figures", tmp_path, "--overwrite"]
    with pytest.raises(FedBoostError, match=f"{name} is not a file that fedboost wrote"):
        invoke("report", finished, *flags)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("compare", "curves.csv"),
        ("compare", "report.html"),
        ("reproduce", "lemmas.toml"),
        ("reproduce", "claims.csv"),
        ("sweep", "sweep.json"),
    ],
)
def test_a_study_refuses_at_once(tmp_path, command, name):
    (tmp_path / name).write_text("mine")
    data = [] if command == "reproduce" else ["--data", FIRST / "table.csv"]
    with pytest.raises(FedBoostError, match=f"{name} is not a file that fedboost wrote"):
        invoke(command, *data, "--out", tmp_path, "--overwrite")
    assert (tmp_path / name).read_text() == "mine"


def test_a_site_whose_store_is_a_folder_in_use_loses_nothing(tmp_path):
    (tmp_path / "scores").mkdir()
    (tmp_path / "scores/exam.csv").write_text("mine")
    grid = Wire({"bern": sites()["bern"]}, config=lambda name: {"store": str(tmp_path)})
    weights_on(grid, FedBoost(pool(), method="exact"), 2)
    assert (tmp_path / "scores/exam.csv").read_text() == "mine"
