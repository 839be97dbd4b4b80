"""The private parts of Flower, Ray, scikit-learn and openpyxl are still as the package expects."""

import inspect
import io
import pickle
import pkgutil
import time
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import ray
import sklearn
from flwr.app import ConfigRecord, Error, Message, Metadata, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.superlink.grid import HttpGrid, InMemoryGrid
from sklearn import ensemble
from sklearn.cross_decomposition import PLSRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fedboost.protocol import flower_internals
from fedboost.protocol.flower_internals import RECORD, DirectMessages, Messages, abilities_of, wire
from fedboost.protocol.messages import size_of
from fedboost.sims import ray_session
from tests.support import Wire

FIELDS = {"keys": b"\0\1", "predictors": [b"one", b"two"], "name": "zug", "first": 3}


def metadata():
    return Metadata(5, "id", 1, 9, "", "round 2", time.time() - 10, 60, "train.own", 7, 8)


def test_a_message_that_is_filled_directly_is_as_flower_would_build_it():
    ours = DirectMessages().of(metadata(), FIELDS)
    content = RecordDict({RECORD: ConfigRecord(FIELDS)})
    theirs = Message(content=content, metadata=pickle.loads(pickle.dumps(ours.metadata)))
    assert vars(ours) == vars(theirs)
    assert vars(ours.content) == vars(content)
    assert vars(ours.content[RECORD]) == vars(content[RECORD])
    carried = message_from_proto(message_to_proto(ours))
    assert DirectMessages().fields(carried) == Messages().fields(carried) == FIELDS
    assert size_of(FIELDS) == content[RECORD].count_bytes()
    assert DirectMessages().of(metadata(), Error(2, "no")).error.reason == "no"


@pytest.mark.parametrize(
    "make",
    [
        lambda messages, _: messages.request("train.own", 4, "round 2", FIELDS),
        lambda messages, request: messages.reply(request, FIELDS),
    ],
)
def test_direct_requests_and_replies_are_addressed_as_flowers(make):
    request = Messages().of(metadata(), FIELDS)
    ours, theirs = (make(kind(30), request) for kind in (DirectMessages, Messages))
    own, expected = dict(vars(ours.metadata)), dict(vars(theirs.metadata))
    expiries = [each.pop("_created_at") + each.pop("_ttl") for each in (own, expected)]
    assert (ours.content, own) == (theirs.content, expected)
    assert expiries[0] == pytest.approx(expiries[1], rel=0, abs=1)


def test_a_request_has_the_address_that_it_was_given():
    address = Messages(30).request("train.own", 4, "round 2", FIELDS).metadata
    assert (address.src_node_id, address.dst_node_id, address.ttl) == (1, 4, 90)
    assert (address.group_id, address.message_type) == ("round 2", "train.own")


def test_flowers_own_grids_are_live_and_no_other_is():
    assert all(abilities_of(object.__new__(kind)).live for kind in (HttpGrid, InMemoryGrid))
    assert not abilities_of(Wire({})).live


def test_flowers_telemetry_reads_the_switch_that_we_set():
    source = inspect.getsource(flower_internals.telemetry.create_event)
    assert 'FLWR_TELEMETRY_ENABLED == "1"' in source


def test_flowers_control_client_has_the_calls_that_a_deployment_makes():
    client, requests, *_ = flower_internals.control_interface()
    for call in ("RegisterNode", "ListRuns", "StartRun", "StreamLogs"):
        assert hasattr(client, call) and hasattr(requests, f"{call}Request")


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("_private/worker.py", "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"),
        ("_private/worker.py", '"_temp_dir"'),
        ("_private/worker.py", '"_system_config"'),
        ("_private/worker.py", "_global_node.kill_all_processes"),
        ("_private/node.py", "self.all_processes"),
        ("_private/services.py", "ray_constants.ENABLE_RAY_CLUSTER"),
        ("_private/ray_constants.py", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"),
        ("dashboard/modules/usage_stats/usage_stats_head.py", "~/ray_bootstrap_config.yaml"),
    ],
)
def test_ray_still_reads_what_we_set(file, name):
    assert name in Path(ray.__file__).parent.joinpath(file).read_text()


def test_rays_constants_are_put_back():
    before = ray_session.ray_constants.ENABLE_RAY_CLUSTER
    with ray_session._constants(ENABLE_RAY_CLUSTER="changed"):
        assert ray_session.ray_constants.ENABLE_RAY_CLUSTER == "changed"
    assert before is ray_session.ray_constants.ENABLE_RAY_CLUSTER


@pytest.mark.parametrize("size", [0, 100, 2 * wire.INLINE_BYTES])
def test_a_message_with_an_empty_field_can_be_sized(size):
    message = Messages().request(
        "train.fedboost_x", 2, "round 1", {"sums": b"1" * size, "reals": b""}
    )
    assert wire._is_small(message) == (size <= 100)


X = np.arange(40.0)[:, None]
STEP = np.repeat([1.0, 3.0], 20)  # which one split at 19.5 explains


def changed(part, *files):
    return f"{part} has changed; mend {' and '.join(f'fedboost/{file}' for file in files)}"


def private_part(name, *files):
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(changed(name, *files))


def test_boosted_trees_are_laid_out_as_we_read_them():
    users = "models/predictors/to_plain.py", "models/guards.py", "models/formats/scikit/bounds.py"
    message = changed("The inside of scikit-learn's HistGradientBoosting", *users)
    model = ensemble.HistGradientBoostingRegressor(max_iter=1, learning_rate=1).fit(X, STEP)
    assert {"_predictors", "_baseline_prediction"} <= vars(model).keys(), message
    assert model._baseline_prediction.ravel().tolist() == [2], message

    ((tree,),) = model._predictors
    name = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"
    assert type(tree) is private_part(name, *users), message
    assert hasattr(tree, "raw_left_cat_bitsets"), message
    root = {"is_leaf": 0, "feature_idx": 0, "num_threshold": 19.5, "left": 1, "right": 2}
    root |= {"count": 40, "is_categorical": 0, "bitset_idx": 0}
    assert {*root, "value"} <= set(tree.nodes.dtype.names), message
    assert {field: tree.nodes[field][0] for field in root} == root, message
    assert tree.nodes["value"][1:].tolist() == [-1, 1], message


def test_a_decision_tree_is_of_the_class_that_we_look_for():
    users = "models/guards.py", "models/formats/scikit/bounds.py"
    message = changed("scikit-learn's Tree", *users)
    tree = DecisionTreeRegressor().fit(X, STEP).tree_
    assert type(tree) is private_part("sklearn.tree._tree.Tree", *users), message
    assert getattr(tree, "capacity", None) == tree.node_count == 3, message


@pytest.mark.parametrize(
    ("base", "kinds"),
    [
        ("_bagging.BaseBagging", ["BaggingClassifier", "BaggingRegressor", "IsolationForest"]),
        ("_forest.BaseForest", ["RandomForestClassifier", "ExtraTreesRegressor"]),
    ],
)
def test_ensembles_have_the_bases_by_which_the_guards_know_them(base, kinds):
    found = private_part(f"sklearn.ensemble.{base}", "models/guards.py")
    for kind in kinds:
        assert issubclass(getattr(ensemble, kind), found), changed(kind, "models/guards.py")


def test_bagging_tells_its_default_estimator():
    message = changed("BaggingClassifier._get_estimator", "models/guards.py")
    bagging = ensemble.BaggingClassifier()
    assert hasattr(bagging, "_get_estimator"), message
    assert isinstance(bagging._get_estimator(), DecisionTreeClassifier), message


@pytest.mark.parametrize(
    ("model", "name"), [(KNeighborsRegressor(), "_fit_X"), (PLSRegression(1), "_x_scores")]
)
def test_models_keep_their_rows_where_the_guards_look(model, name):
    held = vars(model.fit(X, STEP)).get(name, ())
    assert len(held) == len(X), changed(f"{type(model).__name__}.{name}", "models/guards.py")


def test_each_trusted_part_of_a_skops_file_is_where_we_list_it():
    from fedboost.models.formats.scikit import skops_file

    for name in skops_file._TRUSTED:
        assert callable(private_part(name, "models/formats/scikit/skops_file.py"))


def test_a_skops_file_records_scikit_learns_version():
    from fedboost.models.formats.scikit import skops_file

    _, library = skops_file.dumps(DecisionTreeRegressor().fit(X, STEP))
    message = changed("_sklearn_version", "models/formats/scikit/skops_file.py")
    assert library == sklearn.__version__, message


def test_a_read_only_sheet_gives_its_xml():
    message = changed("openpyxl's ReadOnlyWorksheet._get_source", "data/tables/workbook.py")
    book = openpyxl.Workbook()
    book.create_sheet("second")["A1"] = "=1+1"
    file = io.BytesIO()
    book.save(file)
    sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)["second"]
    assert hasattr(sheet, "_get_source"), message
    with sheet._get_source() as source:
        assert source.read() == zipfile.ZipFile(file).read("xl/worksheets/sheet2.xml"), message
