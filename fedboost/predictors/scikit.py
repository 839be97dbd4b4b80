"""scikit-learn models in the skops format. Nothing is unpickled."""

import io
import json
from typing import Any

import numpy as np
import skops.io
from sklearn.ensemble import BaseEnsemble
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.tree._tree import Tree
from skops.io.exceptions import UntrustedTypesFoundException

from fedboost.errors import FedBoostError, listing
from fedboost.predictors.custom import TRUSTED_NAMES, unregistered
from fedboost.predictors.packed import open_archive, zipped

# Parts of ordinary scikit-learn models that skops does not trust by itself.
_PARTS = {
    "builtins": "object slice",
    "functools": "partial",
    "numpy": "dtype",
    "scipy.interpolate._bsplines": "BSpline",
    "sklearn._loss._loss": "CyHalfBinomialLoss CyHalfMultinomialLoss CyHalfSquaredError",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": (
        "RBF ConstantKernel DotProduct Matern Product RationalQuadratic Sum WhiteKernel"
    ),
    "sklearn.metrics._classification": "accuracy_score",
    "sklearn.metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64 MinkowskiDistance64",
    "sklearn.metrics._scorer": "_PassthroughScorer _Scorer",
    "sklearn.model_selection._split": "KFold StratifiedKFold",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils.validation": "check_array",
}
_TRUSTED = {f"{module}.{name}" for module, names in _PARTS.items() for name in names.split()}


def dumps(model: Any) -> tuple[bytes, str | None]:
    """Serialise a model that this process holds, and so trusts. See `normalised`."""
    return normalised(skops.io.dumps(model), TRUSTED_NAMES)


def normalised(content: bytes, names: set[str] | None = None) -> tuple[bytes, str | None]:
    """Compress a skops file so that equal models give equal bytes; also find its library version.

    skops names entries by memory address, and NumPy saves whatever lies between a tree node's
    fields. The types that the file uses are added to `names`.
    """
    archive = open_archive(content)
    files: dict[bytes, str] = {}
    versions: set[str] = set()

    def tidy(state: dict[str, Any]) -> dict[str, Any]:
        if version := state.get("_sklearn_version"):
            versions.add(json.loads(version["content"]))
        if isinstance(state.get("__loader__"), str):
            state.pop("__id__", None)
            if names is not None:
                names.add(f"{state['__module__']}.{state['__class__']}")
            if "file" in state:
                suffix = state["file"].rpartition(".")[2]
                data = archive.read(state["file"])
                data = _without_padding(data) if suffix == "npy" else data
                state["file"] = files.setdefault(data, f"{len(files)}.{suffix}")
        return state

    schema = json.loads(archive.read("schema.json"), object_hook=tidy)
    entries = {"schema.json": json.dumps(schema, separators=(",", ":")).encode()}
    entries |= {name: data for data, name in files.items()}
    return zipped(entries), min(versions, default=None)


def loads(body: bytes) -> Any:
    open_archive(body)
    try:
        model = skops.io.loads(body, trusted=[*_TRUSTED, *TRUSTED_NAMES])
    except UntrustedTypesFoundException:
        unknown = set(skops.io.get_untrusted_types(data=body)) - _TRUSTED - TRUSTED_NAMES
        raise FedBoostError(unregistered(listing(sorted(unknown)))) from None
    _check_trees(model, None, set())
    return model


def _without_padding(data: bytes) -> bytes:
    if b"'descr': [" not in data[:32]:  # only records have padding
        return data
    records = np.load(io.BytesIO(data), allow_pickle=False)
    clean = np.zeros(records.shape, records.dtype)
    for field in records.dtype.names:
        clean[field] = records[field]
    return data[: len(data) - clean.nbytes] + clean.tobytes()


def _check_trees(thing: Any, owner: tuple[Any, int] | None, seen: set[int]) -> None:
    """Trees are walked in C with no bounds checks, so a damaged one could crash the process."""
    if id(thing) in seen:
        return
    seen.add(id(thing))
    width = owner[1] if owner else 0
    if isinstance(thing, Tree):
        if thing.node_count != thing.capacity:
            raise FedBoostError("it holds a damaged tree")
        inner = thing.children_left != -1
        _check_nodes(inner, thing.children_left, thing.children_right, thing.feature, width)
    elif isinstance(thing, TreePredictor):
        nodes, inner = thing.nodes, thing.nodes["is_leaf"] == 0
        _check_nodes(inner, nodes["left"], nodes["right"], nodes["feature_idx"], width)
        sets = nodes["bitset_idx"][inner & (nodes["is_categorical"] != 0)]
        if (sets >= len(thing.raw_left_cat_bitsets)).any():
            raise FedBoostError("it holds a damaged tree")
    elif isinstance(thing, np.ndarray | list | tuple | dict):
        if not isinstance(thing, np.ndarray) or thing.dtype == object:
            for item in thing.values() if isinstance(thing, dict) else thing:
                _check_trees(item, owner, seen)
    elif hasattr(thing, "__dict__") and not isinstance(thing, type):
        if (own := vars(thing).get("n_features_in_")) is not None:
            # An ensemble checks the width of X once, for all its trees.
            inherited = owner is not None and isinstance(owner[0], BaseEnsemble)
            owner = thing, min(own, width) if inherited and hasattr(thing, "tree_") else own
        _check_trees(vars(thing), owner, seen)


def _check_nodes(inner: Any, left: Any, right: Any, feature: Any, width: int) -> None:
    parents = np.flatnonzero(inner)
    children = np.stack([left[inner], right[inner]])
    sound = (children > parents).all() and (children < len(inner)).all()
    if not (len(inner) and sound and ((feature[inner] >= 0) & (feature[inner] < width)).all()):
        raise FedBoostError("it holds a damaged tree")
