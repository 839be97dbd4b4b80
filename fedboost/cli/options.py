"""Command-line flags, made from the fields of a settings model."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from fedboost.base.config import Settings

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)


def flags(kind: type[Settings], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add a flag for each field. The model checks the values, as it does those of a TOML file."""

    def decorate(command: Command) -> Command:
        for name, field in reversed(kind.model_fields.items()):
            if name not in without:
                command = _option(name, field)(command)
        return command

    return decorate


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Return only the flags that were typed, so that the others do not override a file's keys."""
    return {name: value for name, value in values.items() if value is not None and value != ()}


def _option(name: str, field: FieldInfo) -> Callable[[Command], Command]:
    flag = f"--{name.replace('_', '-')}"
    text = field.description
    default = field.default
    if field.annotation in (bool, bool | None):
        spelling = flag if name in ("overwrite", "resume") else f"{flag}/--no-{flag[2:]}"
        return click.option(spelling, name, is_flag=True, default=None, help=text)
    repeatable = get_origin(field.annotation) is tuple
    if repeatable:
        text = f"{text} Repeatable."
    if default not in (None, ()):
        text = f"{text} Default: {' '.join(default) if repeatable else default}."
    return click.option(flag, name, multiple=repeatable, metavar=_metavar(field), help=text)


def _metavar(field: FieldInfo) -> str:
    kinds = (field.annotation, *get_args(field.annotation))
    for kind in kinds:
        if get_origin(kind) is Literal:
            return "|".join(get_args(kind))
    if Path in kinds:
        return "PATH"
    return "N" if int in kinds or float in kinds else "TEXT"
