"""A site's `node.toml`: where its rows are, whom it joins, and what the server may ask of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, model_validator

from fedboost.config import DELTA, Columns, Learning, Names, Paths, Reading, checked, setting
from fedboost.errors import Refusal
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
    peers: Path | None = setting(None, "File of the sites that it sums with, and their keys.")
    secure: bool = setting(False, "Answer in secure runs alone.")
    schema: Path | None = setting(None, "Its own copy of the schema.")  # type: ignore[assignment]
    max_epsilon: float | None = setting(
        None, "The most that its rows may ever spend. Implies secure.", ge=0.001, le=100
    )
    delta: float = setting(DELTA, "The δ that goes with max-epsilon.", ge=1e-15, le=1e-3)
    person: str | None = setting(None, "Column of the persons whom max-epsilon protects.")
    colluding: int = setting(1, "How many sites might help the server.", ge=0)
    allow_pool: Paths = setting((), "Folder of the models that it scores under epsilon.")

    @model_validator(mode="after")
    def _has_rows(self) -> Self:
        if not self.name or (self.data is None) == (self.loader is None):
            raise ValueError("the node's config must give its name, and either data or loader")
        if self.loader and self.limits_columns:
            raise ValueError("a loader chooses its own columns: leave out the allow- lists")
        if self.demands_sums and (self.peers is None or self.insecure):
            raise ValueError("secure sums need `peers`, and the site's own key")
        if self.max_epsilon and self.schema is None:
            raise ValueError("max-epsilon needs the site's own copy of the `schema`")
        if self.person and not self.max_epsilon:
            raise ValueError("person protects nobody without max-epsilon")
        return self

    @property
    def demands_sums(self) -> bool:
        return self.secure or self.max_epsilon is not None

    @property
    def limits_columns(self) -> bool:
        return self.allow_columns is not None or self.allow_targets is not None

    def reading_for(self, asked: Columns) -> Columns:
        """The server's wishes, with this site's word on how its file is written."""
        own: dict[str, Any] = {
            key: getattr(self, key) for key in Reading.model_fields.keys() & self.model_fields_set
        }
        own["schema"] = self.schema  # never a path of the server's
        if self.max_epsilon:  # or the server could choose settings on which one row fails
            split = {"test_fraction": asked.test_fraction, "seed": asked.seed}
            own |= Columns(target=self.declared_target, person=self.person, **split).model_dump(
                exclude={"schema", *Reading.model_fields}
            )
            own["categorical"] = self.categorical
        if not (self.limits_columns or self.max_epsilon):
            return checked(Columns, asked.part(Columns) | own | {"map": asked.map + self.map})
        for key in _OWN_TO_SAY:
            if key not in own and getattr(asked, key) != getattr(self, key):
                raise Refusal(
                    f"the site limits what is read, so `{key.replace('_', '-')}` must be set in "
                    "its own config"
                )
        return checked(Columns, asked.part(Columns) | own)

    @property
    def declared_target(self) -> str | None:
        from fedboost.data.declared import read_declared

        return read_declared(self.schema).target.name if self.schema else None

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
            raise Refusal(f"the site does not allow {what}")
        if self.allow_columns is None:
            return None
        for column in filter(
            None, (asked.domain, asked.weight, asked.person, asked.test_latest, asked.test_group)
        ):
            if column_key(column) not in map(column_key, self.allow_columns):
                raise Refusal(f"the site does not allow the column {column!r}")
        return [*self.allow_columns, entry]


def read_node(file: Path | None, flags: Mapping[str, Any]) -> NodeConfig:
    """Flags win over the file. Its paths stay as written: a site runs in the file's folder."""
    if file is None:
        return checked(NodeConfig, flags)
    with reading(file, "TOML file"):
        return checked(NodeConfig, read_toml(file, FORMAT) | dict(flags))


def demands_for(
    settings: Learning, peers: Path, schema: Path | None, pools: Sequence[Path]
) -> dict[str, Any]:
    """The keys by which a site holds the server to an experiment's privacy."""
    found: dict[str, Any] = {"schema": schema.as_posix()} if schema else {}
    if settings.secure:
        found |= {"secure": True, "peers": peers.as_posix()}
    if settings.epsilon:
        found["max-epsilon"] = settings.epsilon
        found |= settings.model_dump(include={"delta", "colluding", "person"}, exclude_none=True)
        found |= {"allow-pool": [pool.as_posix() for pool in pools]} if pools else {}
    return found
