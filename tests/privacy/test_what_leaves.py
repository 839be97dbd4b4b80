"""Every byte that a secure run's server gets, against docs/reference/what-leaves-a-site.md."""

import json
import zlib

import numpy as np
import pandas as pd
import pytest
from flwr.common.serde import message_from_proto, message_to_proto
from scipy import stats

from fedboost import FedBoostError
from fedboost.base.refusals import Reason
from fedboost.protocol import keys
from fedboost.runs.plan import versions
from tests.privacy.consortium import Consortium, private, write_pool

CASES = {
    "joint": lambda folder: {},
    "aflboost": lambda folder: (
        {"pool": write_pool(folder), "secure": True}
        | {"strategy": "aflboost", "domain": "ward", "rounds": 20}
    ),
    "epsilon": lambda folder: private(folder, pool=write_pool(folder), person="patient"),
}
COLUMNS = [["age", "number"], ["dose", "number"], ["ward", "category"]]
ENVELOPE = {"src_node_id", "dst_node_id", "group_id", "ttl", "message_type", "created_at"}
ENVELOPE |= {"run_id", "message_id", "reply_to_message_id", "src_task_id", "dst_task_id"}


@pytest.mark.parametrize("case", CASES)
def test_only_the_documented_list_and_uniform_numbers_reach_the_server(case, tmp_path):
    grid = Consortium(tmp_path, CASES[case](tmp_path))
    grid.serve()
    peers = keys.read_lines(grid.folder("bern") / "peers.toml")
    masked, lengths = dict.fromkeys(peers, b""), {name: [] for name in peers}
    for each in grid.log:
        sent = message_to_proto(each.reply)
        assert {field.name for field, _ in sent.ListFields()} <= {"metadata", "content"}
        assert {field.name for field, _ in sent.metadata.ListFields()} <= ENVELOPE
        assert sent.metadata.group_id == each.stage
        [(record, fields)] = message_from_proto(sent).content.items()
        fields = dict(fields)
        assert record == "fedboost"
        assert fields.pop("name", each.client) == each.client
        assert fields.pop("version", versions()) == versions()
        assert fields.pop("kept", 1) == fields.pop("lost", 1) == 1
        if card := fields.pop("card", None):  # 32 bytes of key, and a signature with no spare byte
            assert len(card) == 32 + 2 + card[33] <= 32 + 104
        if heading := fields.pop("heading", None):
            assert case != "epsilon"
            found = json.loads(zlib.decompress(heading))
            assert found.pop("columns") in (COLUMNS, COLUMNS[:2])
            assert found == {"form": "labelled", "named": True, "sparse": False}
        if findings := fields.pop("findings", None):  # no site disagrees
            assert case != "epsilon" and not any(findings)
        numbers = fields.pop("sums", b"") + fields.pop("reals", b"")
        assert not fields
        masked[each.client] += numbers
        lengths[each.client].append(len(numbers))

    assert all(own == lengths["bern"] for own in lengths.values())
    words = [np.frombuffer(own, "<u8") for own in masked.values()]
    assert len(words[0]) > 4_000
    # Each site, and also the sum of all but one, which a mask that served twice would not pass.
    for numbers in (*words, sum(words[1:]), words[0] - words[1]):
        assert len(np.unique(numbers)) == len(numbers)
        for place in numbers.view(np.uint8).reshape(-1, 8).T:
            assert stats.chisquare(np.bincount(place, minlength=256)).pvalue > 1e-9


def test_an_error_stays_in_the_sites_own_log(tmp_path, caplog):
    grid = Consortium(tmp_path, {"joint": True, "secure": True})
    path = grid.folder("chur") / "data/chur.csv"
    rows = pd.read_csv(path, dtype=str)
    rows.loc[3, "age"] = "Ursula Meier"
    rows.to_csv(path, index=False)
    with pytest.raises(FedBoostError, match=f"chur.*{Reason.UNREADABLE}"):
        grid.serve()
    assert "Ursula" in caplog.text
    assert not any(b"Ursula" in message_to_proto(e.reply).SerializeToString() for e in grid.log)
