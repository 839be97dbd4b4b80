"""Turning a model into bytes, by the format that suits it."""

from typing import Any

from fedboost.errors import FedBoostError
from fedboost.predictors.categorical import Categorical
from fedboost.predictors.custom import Predictor, full_name, register
from fedboost.predictors.ngram import NGram
from fedboost.predictors.packed import Header, Packed


def pack(model: Any, **header: Any) -> Packed:
    """Serialise a fitted model. `header` adds fields to its `Header`."""
    if isinstance(model, Packed):
        return model
    if isinstance(model, Categorical):
        return Packed.of(Header(format="categorical", **header), model.to_bytes())
    if isinstance(model, NGram):
        return Packed.of(Header(format="ngram", **header), model.to_bytes())
    if isinstance(model, Predictor):
        name = full_name(register(type(model)))
        return Packed.of(Header(format="custom", type=name, **header), model.to_bytes())

    from sklearn.base import BaseEstimator
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    from fedboost.predictors import scikit

    if not isinstance(model, BaseEstimator):
        raise FedBoostError(
            f"a {type(model).__name__} is not a scikit-learn model; export it to ONNX, or give it "
            "the methods of fedboost.Predictor"
        )
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise FedBoostError("it has not been fitted, and a pool never fits its models") from None
    body, library = scikit.dumps(model)
    return Packed.of(Header(format="skops", library=library, **header), body)
