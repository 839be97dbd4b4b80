"""An experiment's settings, from its file and flags, and back to TOML."""

from pathlib import Path
from typing import Any, TypeVar

import tomli_w

from fedboost.base.config import Data, Experiment, Settings, anchored, checked
from fedboost.base.errors import FedBoostError
from fedboost.base.files import read_toml, reading
from fedboost.base.mode import not_inherited, with_implied_task
from fedboost.base.run_files import EXPERIMENT, FORMAT
from fedboost.strategies.methods import method_for

SomeData = TypeVar("SomeData", bound=Data)
_PATHS = ("data", "test", "pool", "start-from", "out", "schema", "backbones")


def resolve(file: Path | None, flags: dict[str, Any]) -> Experiment:
    """Return the checked experiment that a file and flags describe.

    Flags win over the file, and the file over the settings of a run that it starts from.
    """
    values = (_read(file) if file else {}) | _hyphenated(flags)
    if earlier := values.get("start-from"):
        if not (Path(earlier) / EXPERIMENT).exists():
            raise FedBoostError(f"{earlier} is not the folder of a finished run")
        inherited = _read(Path(earlier) / EXPERIMENT)
        # Its pool comes from its folder, and new data takes the place of its data.
        replaced = {"pool", "pool-labels"} | not_inherited(inherited, values)
        if {"data", "loader"} & set(values):
            replaced |= {"data", "loader", "test", "sites"}
        values = {key: value for key, value in inherited.items() if key not in replaced} | values
    experiment = checked(Experiment, values)
    if not experiment.plugin:  # which may add a method
        method_for(experiment)
    paths: dict[str, Any] = {
        name: tuple(map(anchored, getattr(experiment, name))) for name in ("pool", "backbones")
    }
    for name in ("data", "test", "start_from", "schema"):
        if path := getattr(experiment, name):
            paths[name] = path.expanduser().absolute()
    if experiment.mode.terms and (experiment.test_latest or experiment.test_group):
        raise FedBoostError(
            "under epsilon a row's own values must decide whether it is a test row; "
            "in place of test-latest or test-group, give --person"
        )
    return _targeted(experiment.model_copy(update=paths))


def resolve_data(file: Path | None, flags: dict[str, Any], drafting: bool) -> Data:
    """Return the settings that `fedboost check` reads.

    A schema that is being drafted is left out, since it is not yet there to read.
    """
    values = (_read(file) if file else {}) | _hyphenated(flags)
    if values.get("start-from"):
        return resolve(file, flags)
    keys = set(_hyphenated(dict.fromkeys(Data.model_fields)))
    if drafting:
        keys.discard("schema")
    given = with_implied_task({key: values[key] for key in keys & values.keys()})
    return _targeted(checked(Data, given))


def _targeted(settings: SomeData) -> SomeData:
    """Return the settings with the target that their schema names, if they name none."""
    if settings.schema is None:
        return settings
    from fedboost.data.declared import read_declared

    named = read_declared(settings.schema).target.name
    return settings.model_copy(update={"target": settings.target or named})


def as_toml(settings: Settings) -> dict[str, Any]:
    """Return every setting that has a value, but for those about the run folder."""
    left_out = {"out", "overwrite", "resume"}
    values = settings.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=left_out)
    return dict(sorted(values.items()))


def app_manifest(server: str, client: str, **config: str) -> str:
    """Return the `pyproject.toml` of a Flower app that holds no code, and names installed apps."""
    project = {"name": "fedboost-run", "version": "1", "description": "-", "license": "MIT"}
    components = {"serverapp": server, "clientapp": client}
    app = {"publisher": "fedboost", "components": components, "config": config}
    return tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})


def _read(file: Path) -> dict[str, Any]:
    """Return a file's checked keys, with its paths taken relative to the file."""
    with reading(file, "TOML file"):
        values = _hyphenated(read_toml(file, FORMAT))
        checked(Experiment, {"schema": "a flag may name it", **values})
    for key in set(_PATHS) & set(values):
        if isinstance(values[key], list):
            values[key] = [anchored(path, file.parent) for path in values[key]]
        elif key in ("pool", "backbones"):
            values[key] = anchored(values[key], file.parent)
        else:
            values[key] = file.parent / Path(values[key]).expanduser()
    return values


def _hyphenated(values: dict[str, Any]) -> dict[str, Any]:
    known = Experiment.model_fields
    return {key.replace("_", "-") if key in known else key: value for key, value in values.items()}
