"""The table of the formats in which a model is stored and sent.

To add a format, subclass `base.Format` in a new file here, and give it a row in `FORMATS`.
"""

from typing import Any

from fedboost.base.errors import FedBoostError
from fedboost.models.formats.base import Format
from fedboost.models.formats.booster import BoosterFormat
from fedboost.models.formats.custom import CustomFormat
from fedboost.models.formats.joint import JointFormat
from fedboost.models.formats.neural import CausalFormat, TorchFormat
from fedboost.models.formats.onnx import OnnxFormat, SharedOnnxFormat
from fedboost.models.formats.plain import PlainFormat
from fedboost.models.formats.scikit import SkopsFormat
from fedboost.models.formats.symbols import CategoricalFormat, NGramFormat

# The first row that recognises a model packs it, so the narrow rows come before the wide ones:
# "custom" takes whatever has `to_bytes` and `from_bytes`, and "skops" any scikit-learn estimator.
FORMATS: dict[str, Format] = {
    row.name: row
    for row in (
        CategoricalFormat(),
        NGramFormat(),
        PlainFormat(),
        JointFormat(),
        OnnxFormat(),
        SharedOnnxFormat(),
        CausalFormat(),
        CustomFormat(),
        TorchFormat(),
        BoosterFormat(),
        SkopsFormat(),
    )
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise FedBoostError(f"it is in the format {name[:40]!r}, which this release does not know")
    return FORMATS[name]


def format_of(model: Any) -> Format:
    """Return the format in which a fitted model is packed."""
    for row in FORMATS.values():
        if row.recognises(model):
            return row
    raise FedBoostError(
        f"a {type(model).__name__} is not a scikit-learn model; export it to ONNX, or give it "
        "the methods of fedboost.Predictor"
    )
