"""Finding the columns that name a person or a record. They are never features, and never leave.

A column is judged by its name and by the shape of its values, at the site that holds it.
"""

import re
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
import pandas as pd

from fedboost.data.provenance import Provenance
from fedboost.data.values import column_key

# A person's column has the same value in all of that person's rows.
Identifies = Literal["person", "record"]

SEVERAL = 10  # distinct values: with fewer, `member` or `telephone` may be a yes or no
MANY = 20  # distinct values, before their shape counts for anything
MOST_ROWS_EACH = 20  # with more rows to a value, `ward_id` is a category

_PERSON = (
    "patient|person|subject|subj|participant|respondent|individual|customer|client|member|"
    "user|employee|student|patienten|paciente|paziente"
)
_RECORD = "record|medical record|case|chart|account|encounter|admission|stay|serial|fall"
_NUMBER = "id|ident|identifier|no|nr|nbr|num|number|nummer|#|key"
_PERSONAL = (
    r"mrn|ssn|iban|e ?mail( address)?|(tele)?phone|mobile|passport|surname|social security|nhs|"
    r"(first|last|full|family|given|user) ?name|u?subjid|pid|eid"
)
_NUMBERED_PERSON = re.compile(rf"(.* )?({_PERSON}|pat|pt) ?({_NUMBER}|name)")
_NAMED_PERSON = re.compile(rf"({_PERSON}|name)|(.* )?({_PERSONAL})( ?({_NUMBER}))?")
_NUMBERED_RECORD = re.compile(rf"(.* )?(({_RECORD}) ?({_NUMBER})|uuid|guid)")
_ANY_ID = re.compile(r"(.* )?id")
_BIRTH = re.compile(r"birth|\bdob\b|\bborn\b|geburt|naissance|nacimiento|nascita")
QUANTITY = re.compile(
    r"time|date|epoch|stamp|\b(ts|at)$|price|amount|cost|value|income|salary|revenue|sales|total|"
    r"count\b|population|size|volume|north|east|\b[xy]$"
)
PLACE = re.compile(
    r"\b(post(al)? ?code|zip( ?code)?|plz|city|town|village|district|county|region|state|country|"
    r"area|tract|neighbou?rhood|municipality|province|[lm]soa|lat(itude)?|lon(g|gitude)?)\b"
)
_CODE = re.compile(r"\S*(\d{6}|\d{3}-\d\d-\d{4}|[\da-f]{8}-[\da-f]{4}|@\S+\.)\S*", re.IGNORECASE)
_LEAST_LONG = 10**6  # of whole numbers that are taken for serial numbers by their shape


def identifies(name: str, values: Any, is_category: bool = False) -> Identifies | None:
    """What a column names, if anything. `values` has no missing ones.

    A column that the user has declared a category is judged by its name alone.
    """
    words = name_words(name)
    kind = values.dtype.kind
    if kind == "M":
        return "record" if _BIRTH.search(words) else None
    if kind == "b" or not len(values) or (kind == "f" and (np.round(values) != values).any()):
        return None
    distinct = pd.unique(values)
    is_flag = kind in "iuf" and np.isin(distinct, (0, 1)).all()  # as `member_no` may be
    if _NUMBERED_PERSON.fullmatch(words) and not is_flag:
        return "person"
    if len(distinct) >= SEVERAL and _NAMED_PERSON.fullmatch(words):
        return "person"
    if len(distinct) < MANY or is_category or PLACE.search(words):
        return None
    is_varied = len(values) <= MOST_ROWS_EACH * len(distinct)
    if _NUMBERED_RECORD.fullmatch(words) or (is_varied and _ANY_ID.fullmatch(words)):
        return "person" if words == "id" else "record"
    if kind in "iuf":
        return "person" if _are_serial(distinct) and not QUANTITY.search(words) else None
    are_codes = is_varied and all(_CODE.fullmatch(str(each)) for each in distinct)
    return "person" if are_codes else None


def identifiers_of(X: Any) -> dict[str, Identifies]:
    """Each column of a table that names something, and what."""
    if not isinstance(X, pd.DataFrame):
        return {}
    categories = declared_categories(X)
    found = {
        name: identifies(name, column.dropna(), column_key(name) in categories)
        for name, column in X.infer_objects().items()
        if isinstance(name, str)
    }
    if (person := Provenance.of(X).person_column) in found:
        found[person] = "person"
    return {name: what for name, what in found.items() if what}


def declared_categories(X: Any) -> Collection[str]:
    """By `column_key`, the columns that `categorical` named when the table was read."""
    settings = Provenance.of(X).settings
    return set(map(column_key, settings.categorical)) if settings else ()


def name_words(name: str) -> str:
    """`patient id` for `PatientID`, `patient_id` and `Patient-Id.`"""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=#)", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.casefold()))


def _are_serial(numbers: Any) -> bool:
    """Whether they all have the same seven digits or more, and are neither rounded nor dates."""
    numbers = np.asarray(numbers, float)
    low = numbers.min()
    high = numbers.max()
    if low < _LEAST_LONG or not np.isfinite(high) or len(f"{low:.0f}") != len(f"{high:.0f}"):
        return False
    are_dates = low >= 1900_01_01 and high <= 2100_12_31 and (numbers % 10_000 <= 12_31).all()
    return bool(np.mean(numbers % 10 == 0) < 0.5 and not are_dates)
