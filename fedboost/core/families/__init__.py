"""The families: one for each kind of outcome, with all that differs between the kinds.

To add one, write one file in this folder. It subclasses `Numbers`, `Labels` or `Supervised`, names
its `task`, and marks the class with `register_family`. Every file here is imported below, so no
list needs to know of it.
"""

import pkgutil
from importlib import import_module

from fedboost.core.families.family import Family, Form
from fedboost.core.families.figures import Figure
from fedboost.core.families.labels import LABEL_FLOOR, Labels
from fedboost.core.families.numbers import Numbers
from fedboost.core.families.register import (
    FAMILIES,
    check_task,
    family_of,
    register_family,
    target_type_of,
)
from fedboost.core.families.supervised import (
    Scale,
    Supervised,
    TargetSummary,
    Tuning,
    as_supervised,
)
from fedboost.core.families.survival import Survival
from fedboost.core.families.unsupervised import OpenText

__all__ = [
    "FAMILIES",
    "LABEL_FLOOR",
    "Family",
    "Figure",
    "Form",
    "Labels",
    "Numbers",
    "OpenText",
    "Scale",
    "Supervised",
    "Survival",
    "TargetSummary",
    "Tuning",
    "as_supervised",
    "check_task",
    "family_of",
    "register_family",
    "target_type_of",
]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
