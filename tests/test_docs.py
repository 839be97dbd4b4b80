"""The docs' commands and code run as written, and the reference is complete."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import click
import pandas as pd
import pytest
from flwr.app import Context, RecordDict

import fedboost
from fedboost.base.config import Experiment
from fedboost.cli.main import cli
from fedboost.runs.summary import Summary
from tests.support import Wire

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# The other pages' commands need the public data sets or Docker, or take minutes.
RUN_IN_FULL = [
    "README.md",
    "docs/joint.md",
    "docs/own-data.md",
    "docs/own-models.md",
    "docs/flower-app.md",
    "docs/privacy.md",
    "docs/export.md",
    "docs/research.md",
    "docs/tutorial-consortium.md",
    "docs/tutorial-research.md",
]
SLOW = re.compile(r"--engine|^fedboost (reproduce|sweep|compare)")  # these have tests of their own


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(code):
    lines = (line.strip() for line in code.replace("\\\n", " ").splitlines())
    return [line for line in lines if line.startswith("fedboost ")]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A folder with the files that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(ROOT / "examples", "examples")
    visits = pd.read_csv("examples/visits.csv")
    visits[::2].to_csv("visits.csv", index=False)
    visits.to_csv("more-visits.csv", index=False)
    staged = visits.rename(columns={"site": "hospital", "outcome": "stage"})
    staged.assign(stage=(staged["stage"] != "well") * 2).to_excel("visits.xlsx", index=False)
    prose = [line for line in (ROOT / "LICENSE").read_text().splitlines() if line] * 4
    Path("novel.txt").write_text("\n".join(prose))
    speakers = ["ab"[at % 2] for at in range(len(prose))]
    pd.DataFrame({"speaker": speakers, "text": prose}).to_csv("lines.csv", index=False)


@pytest.mark.parametrize("name", RUN_IN_FULL)
def test_a_page_runs(name, desk):
    names, ran = {"__name__": "page"}, 0
    for language, code in blocks(ROOT / name):
        if language == "python":
            exec(compile(code, name, "exec"), names)
            ran += 1
        for line in commands(code):
            if not SLOW.search(line):
                cli(shlex.split(line, comments=True)[1:], standalone_mode=False)
                ran += 1
    assert ran
    if "server" in names:
        places = {"a": 0, "b": 1}
        grid = Wire(
            dict.fromkeys(places, (None, None)),
            config=lambda name: {"partition-id": places[name], "num-partitions": 2},
        )
        grid.app = names["client"]
        names["server"](grid, Context(1, 1, {}, RecordDict(), {"model": "wine.fedboost"}))
        assert fedboost.load("wine.fedboost").classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_flags_that_exist_and_links_lead_somewhere(page):
    for line in (line for _, code in blocks(page) for line in commands(code)):
        _, name, *words = shlex.split(line, comments=True)
        command = cli.commands[name]
        command.make_parser(click.Context(command)).parse_args(words)
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_names_the_whole_public_interface():
    text = (ROOT / "docs/reference.md").read_text()
    for name, field in Experiment.model_fields.items():
        (row,) = re.findall(rf"^\| `{name.replace('_', '-')}` \|(.*?)\|", text, re.M)[:1]
        if not isinstance(field.default, tuple | None):
            assert row.strip() == f"`{field.default}`".replace("True", "true").replace(
                "False", "false"
            )
    for name in [*fedboost.__all__, *Summary.model_fields]:
        assert f"`{name}`" in text
    assert all(f"`fedboost {name}" in text for name in cli.commands)
    assert all(getattr(fedboost, name) for name in fedboost.__all__)
