"""The format of the models that all sites fit together, or that one fits in the same way."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fedboost.models.formats.base import Body, Conversion, Format
from fedboost.models.header import Header
from fedboost.models.joint.bins import HASH_SLACK
from fedboost.models.predictors.joint_model import JointRegressor, read_joint

if TYPE_CHECKING:
    from fedboost.models.export.layout import Layout


class JointFormat(Format):
    name = "joint"

    def recognises(self, model: Any) -> bool:
        return isinstance(model, JointRegressor) and not model.model.target.labels

    def pack(self, model: JointRegressor) -> tuple[Header, Body]:
        return Header(format=self.name), model.model.to_bytes()

    def load(self, header: Header, body: Body) -> JointRegressor:
        kinds = [kind for _, kind in header.features or ()]
        labels = header.joint.labels if header.joint else header.labels
        return read_joint(bytes(body), kinds, labels)

    def hashed_categories(self, model: JointRegressor, feature: int) -> Iterable[float]:
        """Return the hashes with zeros for their last bits, which a joint model does not keep."""
        return [int(key) << HASH_SLACK for key in model.model.bins.categories(feature)]

    def export(
        self, model: Any, header: Header, layout: "Layout", fields: Sequence[int]
    ) -> list[Conversion]:
        from fedboost.models.export.of_arrays import of_joint

        return [partial(of_joint, model.model, fields, getattr(model, "classes_", None))]
