"""A site's `node.toml`: where its rows are, whom it joins, and what the server may ask of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, model_validator

from fedboost.config import Columns, Names, Reading, checked, setting
from fedboost.errors import FedBoostError
from fedboost.files import read_toml, reading

NODE = "node.toml"
FORMAT = 2
# With these a server could make one column, or one value, pass for another.
_OWN_TO_SAY = (
    "encoding",
    "separator",
    "decimal",
    "header",
    "header_row",
    "sheet",
    "missing",
    "map",
)


def _lines(entries: tuple[str, ...]) -> tuple[str, ...]:
    """An entry may hold several, a line each, since a stock node's config has no lists."""
    return tuple(line.strip() for entry in entries for line in entry.splitlines() if line.strip())


Allowed = Annotated[Names, AfterValidator(_lines)] | None


class NodeConfig(Reading):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str | None = setting(None, "The site's name in the experiment.")
    data: Path | None = setting(None, "The file of its rows.")
    loader: str | None = setting(None, "module:function that returns its rows, in place of data.")
    store: Path = setting(Path("store"), "Folder for predictors and the site's own model.")
    record: Path = setting(Path("record"), "Folder for the record of all that it has sent.")
    server: str | None = setting(None, "The server, as HOST or HOST:PORT.")
    keys: Path = setting(Path("keys"), "Folder with site.key and the server's ca.crt.")
    insecure: bool = setting(False, "Use neither TLS nor a key, on a closed network.")
    model: Path | None = setting(None, "File or folder of models that it already has.")
    models: str | None = setting(None, "module:function that chooses what it fits.")
    plugin: str | None = setting(None, "Module to import first.")
    allow_columns: Allowed = setting(None, "The only columns that a run may use.")
    allow_targets: Allowed = setting(None, "The only targets that a run may predict.")
    allow_models: bool = setting(True, "Whether models fitted on its rows may leave.")

    @model_validator(mode="after")
    def _has_rows(self) -> Self:
        if not self.name or (self.data is None) == (self.loader is None):
            raise ValueError("the node's config must give its name, and either data or loader")
        if self.loader and self.limits_columns:
            raise ValueError("a loader chooses its own columns: leave out the allow- lists")
        return self

    @property
    def limits_columns(self) -> bool:
        return self.allow_columns is not None or self.allow_targets is not None

    def reading_for(self, asked: Columns) -> Columns:
        """The server's wishes, with this site's word on how its file is written."""
        own = {
            key: getattr(self, key) for key in Reading.model_fields.keys() & self.model_fields_set
        }
        if not self.limits_columns:
            return checked(Columns, asked.part(Columns) | own | {"map": asked.map + self.map})
        for key in _OWN_TO_SAY:
            if key not in own and getattr(asked, key) != getattr(self, key):
                raise FedBoostError(
                    f"the site limits its columns, so `{key.replace('_', '-')}` must be set in "
                    "its own config"
                )
        return checked(Columns, asked.part(Columns) | own)

    def readable(self, asked: Columns) -> list[str] | None:
        """The columns that this run may read, or None for all. Raises if it asks for more."""
        from fedboost.data.target import admits
        from fedboost.data.values import column_key

        if not self.limits_columns:
            return None
        target = asked.target or asked.text or ""
        targets = self.allow_columns if self.allow_targets is None else self.allow_targets
        entry = next((each for each in targets or () if admits(each, target)), None)
        if entry is None:
            what = f"{target!r} as the target" if target else "a run that names no target"
            raise FedBoostError(f"the site does not allow {what}")
        if self.allow_columns is None:
            return None
        for column in filter(None, (asked.domain, asked.test_latest, asked.test_group)):
            if column_key(column) not in map(column_key, self.allow_columns):
                raise FedBoostError(f"the site does not allow the column {column!r}")
        return [*self.allow_columns, entry]


def read_node(file: Path | None, flags: Mapping[str, Any]) -> NodeConfig:
    """Flags win over the file. Its paths stay as written: a site runs in the file's folder."""
    if file is None:
        return checked(NodeConfig, flags)
    with reading(file, "TOML file"):
        return checked(NodeConfig, read_toml(file, FORMAT) | dict(flags))
