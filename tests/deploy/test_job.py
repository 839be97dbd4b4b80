"""The job, against a scripted SuperLink."""

import json
import shutil
import zipfile
from io import BytesIO
from tomllib import loads

import httpx
import pytest
from flwr.proto.run_pb2 import RunStatus

from fedboost import FedBoostError
from fedboost.server.deploy.job import submit
from fedboost.server.experiment import resolve
from fedboost.server.link import app_bundle
from fedboost.sims.simulation import run_experiment
from tests import support

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pathspec")

DOWN = httpx.ConnectError("refused")


class Scripted:
    """Each run that is started plays the next script, a function of this link that yields log."""

    def __init__(self, *scripts):
        self.scripts, self.runs, self.submitted, self.outages = list(scripts), {}, [], 0

    def statuses(self):
        if self.outages:
            self.outages -= 1
            raise DOWN
        return dict(self.runs)

    def active_run(self):
        return next((run for run, state in self.runs.items() if state.status == "running"), None)

    def start(self, settings):
        self.submitted.append(json.loads(settings))
        self.runs[len(self.submitted)] = RunStatus(status="running")
        return len(self.submitted)

    def logs(self, run, after):
        if self.runs[run].status == "running":
            yield from ((text, 1.0) for text in self.scripts.pop(0)(self, run))

    def end(self, run, how, details=""):
        self.runs[run] = RunStatus(status="finished", sub_status=how, details=details)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    support.table().to_csv(folder / "rows.csv", index=False)
    settings = {"data": folder / "rows.csv", "client": "site", "target": "outcome", "rounds": 2}
    experiment = resolve(None, settings | {"contributors": 1, "out": folder / "run"})
    run_experiment(experiment)
    return experiment


@pytest.fixture
def experiment(finished, tmp_path):
    return finished.model_copy(update={"out": tmp_path / "run"})


@pytest.fixture
def completes(finished, experiment):
    def script(link, run):
        yield "Round 1 took 3.0 s.\n"
        shutil.copytree(finished.out, experiment.out, dirs_exist_ok=True)
        link.end(run, "completed")

    return script


def test_a_failed_run_is_one_message_with_no_traceback(experiment, capsys):
    def fails(link, run):
        yield "Waiting for a.\nERROR: ServerApp raised an exception\nTraceback (most recent"
        yield "  File x\nfedboost.errors.FedBoostError: sites absent: a"
        link.end(run, "failed", "ServerApp failed with exception: sites absent: a")

    with pytest.raises(FedBoostError, match=r"^sites absent: a$"):
        submit(Scripted(fails), experiment)
    assert capsys.readouterr().out == "Waiting for a.\n"


def test_a_bug_keeps_its_traceback(experiment, capsys):
    def fails(link, run):
        yield "ERROR: ServerApp raised an exception\n  File x\nKeyError: 1\n"
        link.end(run, "failed", "ServerApp failed with exception: 1")

    with pytest.raises(FedBoostError):
        submit(Scripted(fails), experiment)
    assert "File x\nKeyError" in capsys.readouterr().out


def test_a_stopped_run_is_no_success(experiment):
    with pytest.raises(FedBoostError, match="the run has stopped"):
        submit(Scripted(lambda link, run: link.end(run, "stopped") or []), experiment)


def test_a_run_that_a_restart_wipes_out_is_submitted_again(experiment, completes, capsys):
    def crashes(link, run):
        link.runs, link.outages = {}, 1
        raise DOWN

    submit(link := Scripted(crashes, completes), experiment)
    assert [settings["resume"] for settings in link.submitted] == [True, True]
    assert "Run folder" in capsys.readouterr().out


def test_a_silent_run_is_followed_and_not_submitted_again(experiment, completes):
    def silent(link, run):
        raise httpx.ReadTimeout("")

    submit(link := Scripted(silent, completes), experiment)
    assert len(link.submitted) == 1


def test_a_run_that_the_server_has_taken_up_is_joined(experiment, completes):
    link = Scripted(completes)
    link.runs[7] = RunStatus(status="running")
    submit(link, experiment)
    assert (link.submitted, link.runs[7].sub_status) == ([], "completed")


def test_a_finished_run_is_submitted_again_only_with_other_settings(
    finished, experiment, completes
):
    shutil.copytree(finished.out, experiment.out)
    submit(link := Scripted(completes), experiment)
    assert not link.submitted
    submit(link, experiment.model_copy(update={"rounds": 9}))
    assert [settings["rounds"] for settings in link.submitted] == [9]


def test_a_superlink_that_stays_down_ends_the_job(experiment):
    link = Scripted()
    link.outages = 100
    with pytest.raises(FedBoostError, match="did not answer within"):
        submit(link, experiment.model_copy(update={"wait": 0.01}))


def test_the_app_carries_no_code():
    with zipfile.ZipFile(BytesIO(app_bundle())) as bundle:
        assert not [name for name in bundle.namelist() if name.endswith(".py")]
        manifest = loads(bundle.read("pyproject.toml").decode())
    assert manifest["tool"]["flwr"]["app"]["config"] == {"settings": ""}
