"""scikit-learn models in the skops format. Nothing is unpickled."""

import io
import json
import re
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import skops.io
from skops.io.exceptions import UntrustedTypesFoundException

from fedboost.base.errors import FedBoostError, listing
from fedboost.base.plugins import unregistered
from fedboost.models.archive import open_archive, zipped
from fedboost.models.formats.scikit.bounds import check_bounds
from fedboost.models.inspection import library_of, objects_in
from fedboost.models.predictors.custom import TRUSTED_NAMES

# Parts of ordinary scikit-learn models that skops does not trust by itself. A file can call any of
# them, so none may import, evaluate or open anything. Those that index memory are in `bounds`.
_PARTS = {
    "builtins": "dict frozenset object range slice",
    "collections": "OrderedDict",
    "functools": "partial",
    "numpy": (
        "around asarray clip dtype floating integer max mean median min nan_to_num number ravel "
        "reshape round squeeze sum"
    ),
    "pandas": "CategoricalDtype StringDtype",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    "scipy.interpolate._bsplines": "BSpline",
    "sklearn._loss._loss": "CyHalfBinomialLoss CyHalfMultinomialLoss CyHalfSquaredError",
    "sklearn._loss.loss": "HalfTweedieLoss HalfTweedieLossIdentity",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": (
        "RBF CompoundKernel ConstantKernel DotProduct ExpSineSquared Exponentiation Matern "
        "PairwiseKernel Product RationalQuadratic Sum WhiteKernel"
    ),
    "sklearn.impute._iterative": "IterativeImputer _ImputerTriplet",
    "sklearn.metrics._classification": (
        "accuracy_score balanced_accuracy_score f1_score fbeta_score matthews_corrcoef "
        "precision_score recall_score"
    ),
    "sklearn.metrics._dist_metrics": (
        "ChebyshevDistance64 EuclideanDistance64 ManhattanDistance64 MinkowskiDistance64"
    ),
    "sklearn.metrics._scorer": "_CurveScorer _PassthroughScorer _Scorer",
    "sklearn.model_selection._search_successive_halving": (
        "HalvingGridSearchCV HalvingRandomSearchCV"
    ),
    "sklearn.model_selection._split": "KFold StratifiedKFold",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    "sklearn.utils.validation": "check_array",
}
_TRUSTED = {f"{module}.{name}" for module, names in _PARTS.items() for name in names.split()}
# What scikit-learn's estimators need only for fitting. It is dropped where it is in the way.
_FOR_FITTING = {
    "_checked_cv_orig",
    "_scorer",
    "best_params_",
    "cv",
    "cv_results_",
    "param_distributions",
    "param_grid",
    "score_func",
    "scorer_",
    "scoring",
}
_plain_types: set[bytes] = set()  # seen in models that load anywhere


def dumps(model: Any) -> tuple[bytes, str | None]:
    """Serialise a model that this process holds, and so trusts. See `normalised`."""
    arrays: dict[int, Any] = {}  # stand-ins by identity, as `deepcopy` takes them
    dropped: dict[int, Any] = {}
    for part, owners in objects_in(model):
        if library_of(part) == "sklearn":
            values = (getattr(part, "__dict__", {}).get(name) for name in _FOR_FITTING)
            dropped |= {id(each): None for each in values if not isinstance(each, str | int)}
        elif isinstance(part, pd.Index | pd.Series | pd.api.extensions.ExtensionArray):
            takes_any = library_of(owners[-1]) == "sklearn" and not hasattr(owners[-1], "kw_args")
            if takes_any:
                arrays[id(part)] = np.asarray(part)
    try:
        content = skops.io.dumps(deepcopy(model, dict(arrays)) if arrays else model)
    except Exception:  # such as a search over a random distribution, which holds itself
        content = skops.io.dumps(deepcopy(model, arrays | dropped))
    return normalised(content, TRUSTED_NAMES)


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
    """Load a model that uses only trusted types, and check its bounds."""
    open_archive(body)  # refuses one that unpacks to too much
    trusted = [*_TRUSTED, *TRUSTED_NAMES]
    try:
        try:
            model = skops.io.loads(body, trusted)
        except (UntrustedTypesFoundException, AttributeError):  # a lambda is no module's attribute
            model = skops.io.loads(_for_predicting(body), trusted)
    except UntrustedTypesFoundException:
        unknown = sorted(foreign_types(body) - TRUSTED_NAMES)
        raise FedBoostError(unregistered(listing(unknown))) from None
    except AttributeError as error:
        raise FedBoostError(
            f"it cannot be loaded ({error}); its functions and classes must be defined by name, "
            "at the top level of a module"
        ) from None
    check_bounds(model)
    return model


def foreign_types(body: bytes) -> set[str]:
    """Return what a new process must register before it can load the model."""
    schema = open_archive(body).read("schema.json")
    types = set(re.findall(rb'"__class__":[^{}]*?"__loader__":"\w+"', schema))
    if types and types <= _plain_types:  # an audit is slow, and a pool's models are much alike
        return set()
    if set(skops.io.get_untrusted_types(data=body)) <= _TRUSTED:
        _plain_types.update(types)
        return set()
    return set(skops.io.get_untrusted_types(data=_for_predicting(body))) - _TRUSTED


def _for_predicting(body: bytes) -> bytes:
    """Return a skops file without the attributes that only fitting needs."""
    nothing = {"__class__": "str", "__module__": "builtins", "__loader__": "JsonNode"}

    def trim(state: dict[str, Any]) -> dict[str, Any]:
        if state.get("__loader__") == "ObjectNode" and state["__module__"].startswith("sklearn."):
            held = state.get("content", {}).get("content")
            for name in _FOR_FITTING.intersection(held if isinstance(held, dict) else ()):
                held[name] = nothing | {"content": "null"}
        return state

    archive = open_archive(body)
    entries = {name: archive.read(name) for name in archive.namelist()}
    schema = json.loads(entries["schema.json"], object_hook=trim)
    return zipped(entries | {"schema.json": json.dumps(schema).encode()})


def _without_padding(data: bytes) -> bytes:
    """Return an array's file with zeros between its records' fields."""
    if b"'descr': [" not in data[:32]:  # only records have padding
        return data
    records = np.load(io.BytesIO(data), allow_pickle=False)
    clean = np.zeros(records.shape, records.dtype)
    for field in records.dtype.names:
        clean[field] = records[field]
    return data[: len(data) - clean.nbytes] + clean.tobytes()
