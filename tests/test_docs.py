"""The docs' commands and code run as written, and the reference is complete.

Blocks marked `python` or `bash` are run. Those marked `sh` need Docker, other hosts or the public
data sets, take minutes, or repeat a tutorial's step, so only their flags are checked.
"""

import contextlib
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

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]


def title(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(code):
    """Return the arguments of each `fedboost` command in a block."""
    lines = (line.strip() for line in code.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fedboost ")]


def links(page):
    """Return the file and the anchor of each link that stays within the repository."""
    found = re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def is_runnable(page):
    if page.name == "architecture.md":  # its example has a test of its own
        return False
    return any(language in ("python", "bash") for language, _ in blocks(page))


def run_as_a_shell_would(words):
    """Run a command with its wildcards expanded, and without letting it change our folder."""
    arguments = []
    for word in words:
        arguments += sorted(map(str, Path().glob(word))) if "*" in word else [word]
    with contextlib.chdir(Path.cwd()):
        cli(arguments, standalone_mode=False)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A folder with the files that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(ROOT / "examples", "examples")
    visits = pd.read_csv("examples/visits.csv")
    visits[::4].to_csv("visits.csv", index=False)
    visits[::2].to_csv("more-visits.csv", index=False)
    staged = visits.rename(columns={"site": "hospital", "outcome": "stage"})
    staged.assign(stage=(staged["stage"] != "well") * 2).to_excel("visits.xlsx", index=False)
    prose = [line for line in (ROOT / "LICENSE").read_text().splitlines() if line] * 4
    Path("novel.txt").write_text("\n".join(prose))
    speakers = ["ab"[at % 2] for at in range(len(prose))]
    pd.DataFrame({"speaker": speakers, "text": prose}).to_csv("lines.csv", index=False)


@pytest.mark.long
@pytest.mark.parametrize("page", list(filter(is_runnable, PAGES)), ids=title)
def test_a_page_runs(page, desk):
    to_save = r"Save this as `(.+?)`:\s+```\w*\n(.*?)^```"
    for file, content in re.findall(to_save, page.read_text(), re.M | re.S):
        Path(file).write_text(content)
    names = {"__name__": "page"}
    ran = 0
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, title(page), "exec"), names)
            ran += 1
        elif language == "bash":
            for words in commands(code):
                run_as_a_shell_would(words)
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


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_commands_have_flags_that_exist_and_links_lead_somewhere(page):
    for _, code in blocks(page):
        for name, *words in commands(code):
            command = cli.commands[name]
            command.make_parser(click.Context(command)).parse_args(words)
    for path, anchor in links(page):
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_index_leads_to_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {index} <= {path for path, _ in links(index)}


def test_the_reference_names_the_whole_public_interface():
    pages = ["settings.md", "python.md", "run-folder.md"]
    text = "".join((DOCS / "reference" / page).read_text() for page in pages)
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
