"""Which of two labels is the event: the one that a report's curves and a threshold are about."""

from collections.abc import Sequence

from fedboost.data.schema import Label, Schema
from fedboost.data.values import look_key

# Each pair is a denial and its affirmation.
ANSWERS = (
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("f", "t"),
    ("no", "yes"),
    ("n", "y"),
    ("negative", "positive"),
    ("neg", "pos"),
    ("-", "+"),
    ("absent", "present"),
    ("nein", "ja"),
    ("non", "oui"),
    ("no", "si"),
    ("no", "sí"),
)


def affirmed(labels: Sequence[Label]) -> int | None:
    """Return the place of the label that says yes, if the two say yes and no."""
    words = [look_key(label) for label in labels]
    for denial, affirmation in ANSWERS:
        if sorted(words) == sorted(map(look_key, (denial, affirmation))):
            return words.index(look_key(affirmation))
    return None


def with_event(schema: Schema, rows: Sequence[float] = (0, 0)) -> Schema:
    """Set the schema's event: the label with fewer `rows`, unless the labels say otherwise."""
    if not schema.family.has_event:
        return schema
    said = affirmed(schema.labels)
    return schema.model_copy(update={"event": int(rows[1] <= rows[0]) if said is None else said})


def outcome_in_words(schema: Schema) -> str | None:
    """Return what is predicted as a title has it, such as `num>0` or `status = died`."""
    target = schema.target
    if schema.exposure:
        return f"{target} for each unit of {schema.exposure}"
    if schema.event_column:
        return f"the time ({target}) until the event ({schema.event_column})"
    if not schema.family.has_event or affirmed(schema.labels) is not None:
        return target
    event = schema.labels[schema.event]
    return f"{target} = {event}" if target else str(event)
