"""A folder's manifest tells fedboost's files from a user's."""

import json
import shutil
from pathlib import Path

import pytest

from fedboost import FedBoostError
from fedboost.base.manifest import MANIFEST, OwnedFolder
from fedboost.studies.output import refuse_if_taken

STORED = Path(__file__).parents[1] / "fixtures/manifest-1"


@pytest.fixture
def folder(tmp_path):
    """Format 1, in which the user has since changed `edited.csv` and added `mine.csv`."""
    return OwnedFolder(shutil.copytree(STORED, tmp_path / "folder"))


def test_format_1_tells_whose_each_file_is(folder):
    for name in ("edited.csv", "mine.csv"):
        with pytest.raises(FedBoostError, match=f"{name} is not a file that fedboost wrote"):
            folder.remove(["table.csv", name])
        with pytest.raises(FedBoostError, match="never replaced"):
            folder.write(name, "other")
        assert (folder.path / name).read_bytes() == (STORED / name).read_bytes()
    folder.write("table.csv", "other")
    assert (folder.path / "table.csv").read_text() == "other"
    folder.remove_within("pool")
    assert not (folder.path / "pool/model.txt").exists()


def test_a_users_file_stays_the_users_when_the_same_bytes_are_written_over_it(folder):
    folder.write("mine.csv", (STORED / "mine.csv").read_bytes())
    with pytest.raises(FedBoostError, match="never replaced"):
        folder.remove(["mine.csv"])


def test_a_study_may_read_an_edited_file_of_its_own_folder(folder):
    with pytest.raises(FedBoostError, match="has been changed"):
        refuse_if_taken(folder.path, ["edited.csv"], overwrite=True)
    refuse_if_taken(folder.path, ["edited.csv"], True, inputs=[folder.path / "edited.csv"])


def test_a_file_of_an_earlier_release_is_still_known_once_its_folder_has_a_manifest(tmp_path):
    (tmp_path / "lemmas.csv").write_text("lemma,method,symbol,probability\n")
    (tmp_path / "lemmas.toml").write_text('experiment = "lemmas"\n')
    folder = OwnedFolder(tmp_path)
    folder.write("new.csv", "new")
    folder.remove(["lemmas.csv", "lemmas.toml", "new.csv"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"format": 2}, "upgrade fedboost"),
        ({"format": 1, "files": ["table.csv"]}, "is damaged"),
        ({"format": 1, "files": {"pool/../../mine.csv": []}}, "outside its folder"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_removes_nothing(folder, manifest, message):
    (folder.path / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(FedBoostError, match=message):
        folder.remove_within("pool")
    assert (folder.path / "pool/model.txt").exists()
