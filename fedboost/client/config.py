"""A site's `node.toml`: where its rows are, whom it joins, and what it allows.

What the file does not allow, the site does not do.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, field_validator, model_validator

from fedboost.base.config import Columns, Names, Paths, Reading, checked, setting
from fedboost.base.files import read_toml, reading
from fedboost.base.mode import DELTA

NODE = "node.toml"
FORMAT = 3  # in 1 and 2, an absent key allowed everything. They open, and allow what they name
_USES = (
    "allow_columns",
    "allow_targets",
    "allow_text",
    "allow_symbols",
    "allow_domains",
    "allow_weights",
    "allow_splits",
)


def _lines(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Split each entry into its lines, since a stock node's config has no lists."""
    return tuple(line.strip() for entry in entries for line in entry.splitlines() if line.strip())


Allowed = Annotated[Names, AfterValidator(_lines)]


class NodeConfig(Reading):
    """The keys of `node.toml`, which are also the flags of `fedboost site`."""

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
    backbones: Allowed = setting((), "Folder or hf:NAME of a large model that it already has.")
    models: str | None = setting(None, "module:function that chooses what it fits.")
    plugin: str | None = setting(None, "Module to import first.")

    allow_columns: Allowed = setting((), "Column that a run may learn from.")
    allow_targets: Allowed = setting((), "Column, or comparison, for a run's target or event.")
    allow_text: Literal[True] | Allowed = setting(
        (), "Column whose words may leave; true for a file of plain text."
    )
    allow_symbols: Allowed = setting((), "Column whose values may leave, as a density's symbols.")
    allow_domains: Allowed = setting((), "Column whose values may leave, as the names of domains.")
    allow_weights: Allowed = setting((), "Column that may weigh the rows, or be their exposure.")
    allow_splits: Allowed = setting((), "Column that may choose the test rows.")
    allow_models: bool = setting(False, "Whether models fitted on its rows may leave.")
    allow_validation: bool = setting(
        False, "Whether a secure run may leave out groups of sites, which shows each group's sums."
    )
    person: str | None = setting(None, "Column that names each row's person.")

    secure: bool = setting(True, "Answer only with masked parts of sums over all sites.")
    peers: Path | None = setting(None, "File of the sites that it sums with, and their keys.")
    schema: Path | None = setting(None, "Its own copy of the schema.")  # type: ignore[assignment]
    max_epsilon: float | None = setting(
        None, "The most that its rows may ever spend.", ge=0.001, le=100
    )
    delta: float = setting(DELTA, "The δ that goes with max-epsilon.", ge=1e-15, le=1e-3)
    colluding: int = setting(1, "How many sites might help the server.", ge=0)
    allow_pool: Paths = setting((), "Folder of its PyTorch modules, and models under epsilon.")
    test_fraction: float = setting(
        Columns().test_fraction, "With max-epsilon: share of rows kept for testing.", ge=0, lt=1
    )

    @field_validator("missing", "categorical")
    @classmethod
    def _one_a_line(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        return _lines(entries)

    @field_validator("allow_text", mode="before")
    @classmethod
    def _false_is_none(cls, value: object) -> object:
        return () if value is False else value

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.name or (self.data is None) == (self.loader is None):
            raise ValueError("the node's config must give its name, and either data or loader")
        if self.loader and any(getattr(self, key) for key in _USES):
            raise ValueError("a loader chooses its own columns: leave out the allow- lists")
        if self.max_epsilon and self.schema is None:
            raise ValueError("max-epsilon needs the site's own copy of the `schema`")
        if "test_fraction" in self.model_fields_set and not self.max_epsilon:
            raise ValueError("without max-epsilon, the experiment sets test-fraction")
        return self

    @property
    def demands_sums(self) -> bool:
        """Whether it answers only with its part of a sum over sites."""
        return self.secure or self.max_epsilon is not None

    @property
    def names_columns(self) -> bool:
        """Whether it says what a run may learn from, be that nothing."""
        return "allow_columns" in self.model_fields_set or self.schema is not None

    @property
    def allows_something(self) -> bool:
        """Whether any run could use its file."""
        return self.names_columns or bool(self.allow_text or self.allow_symbols)

    def as_node_config(self) -> dict[str, Any]:
        """Return the keys that were set, as a Flower `Context` holds them."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


def read_node(file: Path | None, flags: Mapping[str, Any]) -> NodeConfig:
    """Return a site's config from its file and its flags, which win over the file.

    Paths stay as they are written, since a site runs in the file's folder.
    """
    typed = {key.replace("_", "-"): value for key, value in flags.items()}
    if file is None:
        return checked(NodeConfig, typed)
    with reading(file, "TOML file"):
        written = read_toml(file, FORMAT)
        kept = {key: value for key, value in written.items() if key.replace("_", "-") not in typed}
        return checked(NodeConfig, kept | typed)
