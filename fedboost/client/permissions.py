"""What of its file a site reads for a run: only what its own config allows, and in its own way.

All of this is settled before the file is opened.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fedboost.base.config import Columns, Reading, checked
from fedboost.base.refusals import Reason, Refusal
from fedboost.client.config import NodeConfig
from fedboost.core.families import family_of
from fedboost.data.declared import read_declared
from fedboost.data.rows import wants_symbols, wants_text
from fedboost.data.target import admits
from fedboost.data.values import column_key


@dataclass(frozen=True)
class Permit:
    settings: Columns
    columns: list[str] | None  # the file is read as if it had no others. None: it is plain text


def permit_for(config: NodeConfig, asked: Columns) -> Permit:
    """The server chooses among the uses that the config names. It raises for any other."""
    own = own_reading(config, asked) | {"schema": config.schema}  # never a path of the server's
    features = features_of(config)
    targets = targets_of(config)
    if config.max_epsilon:  # no choice is left to the server, or it could make one row matter
        settings = checked(Columns, own | {"target": _one_target(config), "person": config.person})
        return Permit(settings, [*features, str(settings.target), *filter(None, [config.person])])

    uses = (
        (asked.domain, config.allow_domains, Reason.DOMAIN),
        (asked.weight, config.allow_weights, Reason.WEIGHT),
        (asked.exposure, config.allow_weights, Reason.WEIGHT),
        (asked.test_latest, config.allow_splits, Reason.SPLIT),
        (asked.test_group, config.allow_splits, Reason.SPLIT),
    )
    beside = [_allowed(name, allowed, reason) for name, allowed, reason in uses if name is not None]
    person = [config.person] if config.person else []
    no_features = [name for name in beside if not _is_among(name, features)]
    own |= {"drop": (*asked.drop, *no_features), "person": config.person}
    if _is_among(asked.test_group or "", person):  # they stay together, but not by their numbers
        own["test_group"] = None
    beside += person

    if wants_text(asked) and config.allow_text is True:
        return Permit(checked(Columns, asked.part(Columns) | own | _PLAIN_TEXT), None)
    if wants_text(asked):
        listed: Any = config.allow_text
        columns = [_allowed(asked.text or "", listed, Reason.TEXT)]
    elif wants_symbols(asked):
        columns = [_allowed(asked.target or "", config.allow_symbols, Reason.SYMBOLS)]
    elif not config.names_columns:
        raise Refusal(Reason.COLUMNS)
    elif asked.task and not family_of(asked.task).supervised and not targets:
        columns = [*features]
    else:
        own["target"] = target = asked.target or (_one_target(config) if config.schema else "")
        outcomes = [target, *filter(None, [asked.event])]
        columns = [*features, *(_admitting(each, targets) for each in outcomes)]
    return Permit(checked(Columns, asked.part(Columns) | own), [*columns, *beside])


_PLAIN_TEXT = {"task": "text", "text": None, "person": None}  # so that no column can be named


def own_reading(config: NodeConfig, asked: Reading) -> dict[str, Any]:
    """The config's keys for reading. One that only the experiment has would do nothing."""
    usual = Reading()
    for key in Reading.model_fields:
        wanted = getattr(asked, key)
        own = getattr(config, key)
        if isinstance(wanted, tuple):  # the server's model will read new rows by these lists
            lacking = wanted != getattr(usual, key) and not set(wanted) - {""} <= set(own)
        else:
            lacking = key not in config.model_fields_set and wanted != getattr(usual, key)
        if lacking:
            raise Refusal(Reason.READING, f"{key.replace('_', '-')} = {wanted!r}")
    return config.part(Reading)


def features_of(config: NodeConfig) -> tuple[str, ...]:
    if config.schema and "allow_columns" not in config.model_fields_set:
        return tuple(read_declared(config.schema).columns)
    return config.allow_columns


def targets_of(config: NodeConfig) -> tuple[str, ...]:
    if config.schema and not config.allow_targets:
        return tuple(filter(None, [read_declared(config.schema).target.name]))
    return config.allow_targets


def _one_target(config: NodeConfig) -> str:
    """Of a site that has a schema."""
    assert config.schema is not None
    targets = targets_of(config)
    target = read_declared(config.schema).target.name or (targets[0] if len(targets) == 1 else "")
    if not any(admits(each, target) for each in targets):
        raise Refusal(Reason.TARGET, f"{config.schema} declares the target {target!r}")
    return target


def _admitting(outcome: str, targets: Iterable[str]) -> str:
    """Return the allowed target that admits this target or event."""
    for each in targets:
        if admits(each, outcome):
            return each
    raise Refusal(Reason.TARGET, f"it was asked for {outcome!r}")


def _allowed(name: str, allowed: Iterable[str], reason: Reason) -> str:
    if not _is_among(name, allowed):
        raise Refusal(reason, f"it was asked for {name!r}")
    return name


def _is_among(name: str, names: Iterable[str]) -> bool:
    return column_key(name) in map(column_key, names)
