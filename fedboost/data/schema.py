"""What all clients agree on before a run: the task, the columns, the labels or the words."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from fedboost.base.config import Notation, Reading
from fedboost.core.families import Family, check_task, family_of
from fedboost.core.life_table import LifeTable

Kind = Literal["number", "category", "date"]
Label = bool | int | float | str
KnownTask = Annotated[str, AfterValidator(check_task)]

# Some reasons to set a column aside.
SITE_CONSTANT = "constant within each client"
IDENTIFIERS = "identifiers"
FREE_TEXT = "free text"
LONE = "held by one site alone"
SIZES = 192  # that a habit tells apart
CODE_BUCKETS = 64
TARGET = ""  # its key, among those of the columns
_Size = Annotated[int, Field(ge=0, lt=SIZES)]
_Bucket = Annotated[int, Field(ge=0, lt=CODE_BUCKETS)]
_Sites = Annotated[int, Field(ge=1, le=100_000)]


class Record(BaseModel):
    """A value that travels or is stored as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")


class Column(Record):
    name: str
    kind: Kind
    gaps: bool = False  # whether a value is missing anywhere
    set_aside: str | None = None  # why contributed models do not use it
    notation: Notation | None = None  # None: it was not recorded, so each file must show it
    known: tuple[int, ...] = ()  # hashes of the categories that some client has often
    unlisted: float = 0.0  # the share of training rows that hold some other category
    range: tuple[float, float] | None = None  # that a schema file declares, and values are cut to

    def for_clients(self) -> "Column":
        notation = self.notation if self.notation == "verbatim" else None
        return self.model_copy(
            update={"known": (), "unlisted": 0.0, "range": None, "notation": notation}
        )


class Tensor(Record):
    """One array of rows that keep their shape, such as images. `data.tensors` has the rest."""

    name: str = ""  # if a row has several
    dtype: str = Field(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")
    shape: tuple[int, ...]  # of one row, at some client; empty if no client was asked


class Habit(Record):
    """How one site writes a column. `data.habits` finds it."""

    size: _Size | None = None  # of its median, in steps on a log scale
    spread: int = Field(0, ge=0, le=SIZES)  # steps between its quartiles
    zeros: Literal["apart", "among the rest"] | None = None
    codes: tuple[_Bucket, ...] = ()  # the buckets of its values, if it has few
    main_codes: tuple[_Bucket, ...] = ()
    placeholder: float | None = None


class Usage(Record):
    """The sum of the sites' habits in a column. But for `spread`, each number counts sites."""

    sizes: dict[_Size, _Sites] = {}
    spread: int = 0
    without_zeros: int = 0
    coded: int = 0
    codes: dict[_Bucket, _Sites] = {}
    main_codes: dict[_Bucket, _Sites] = {}
    placeholders: int = 0

    @property
    def sized(self) -> int:
        return sum(self.sizes.values())


class Schema(Record):
    """The task, the columns, and the labels, range or words that all clients agreed on."""

    task: KnownTask
    columns: tuple[Column, ...] = ()
    tensors: tuple[Tensor, ...] = ()  # in the place of columns, if the rows keep their shape
    named: bool = False  # whether columns match by name or by position
    sparse: bool = False  # whether the rows left their zeros out, as LIBSVM's do
    labels: tuple[Label, ...] = ()  # if the target holds labels
    event: Literal[0, 1] = 1  # the place of the label that curves and thresholds are about
    low: float = 0.0  # if the target holds numbers, predictions are clipped to low..high
    high: float = 0.0
    vocabulary: tuple[str, ...] = ()  # text: the known words, if any. density: the symbols
    symbol_count: int = 0  # density
    target: str | None = None  # the target as the user wrote it, if it came from a file
    # That file's column of exposures, if the model predicts a rate.
    exposure: str | None = Field(None, exclude_if=lambda name: name is None)
    # Of survival: that file's column of events, and the agreed intervals.
    event_column: str | None = Field(None, exclude_if=lambda name: name is None)
    life_table: LifeTable | None = Field(None, exclude_if=lambda table: table is None)
    missing: tuple[str, ...] | None = None  # a model of format 1: that file's missing values
    reading: Reading | None = None  # the settings that it was read with
    privacy: str | None = None  # of a secure run's shared model: its privacy statement
    usage: dict[str, Usage] = {}  # by `column_key`: how the sites wrote each column

    @property
    def family(self) -> Family:
        """All that depends on the kind of outcome."""
        return family_of(
            self.task,
            len(self.labels),
            low=self.low,
            high=self.high,
            words=len(self.vocabulary),
            symbols=self.symbol_count,
            life_table=self.life_table,
        )

    @property
    def has_features(self) -> bool:
        """Whether a row has columns or tensors, and so is no word or symbol."""
        return bool(self.columns or self.tensors)

    @property
    def features(self) -> tuple[tuple[str, Kind], ...]:
        """The columns that contributed models use, in an order that no file can change."""
        used = [(column.name, column.kind) for column in self.columns if not column.set_aside]
        return tuple(sorted(used, key=lambda pair: pair[0].casefold()) if self.named else used)

    def for_clients(self) -> "Schema":
        """Leave out what no client needs, as every message would carry it."""
        columns = tuple(each.for_clients() for each in self.columns)
        vocabulary = () if self.symbol_count else self.vocabulary
        return self.model_copy(update={"columns": columns, "vocabulary": vocabulary, "usage": {}})

    def read_with(self, settings: Mapping[str, Any]) -> "Schema":
        """Add what an experiment's keys say of its files, so that new rows are read alike."""
        keys = {name.replace("_", "-") for name in Reading.model_fields} & settings.keys()
        reading = Reading(**{key: settings[key] for key in keys})
        origin = {
            "target": settings.get("target") or settings.get("text"),
            "exposure": settings.get("exposure"),
            "event_column": settings.get("event"),
            "reading": reading if keys and not settings.get("loader") else None,
        }
        return self.model_copy(update=origin)

    @property
    def outcome_settings(self) -> dict[str, Any]:
        """The settings that read the outcome from a file, as the training rows' was read."""
        return {
            "target": self.target,
            "task": self.task,
            "exposure": self.exposure,
            "event": self.event_column,
        }

    def across_sites(self) -> "Schema":
        """Restore the columns that vary only by site, which a model of all sites' rows can use."""
        columns = tuple(
            each.model_copy(update={"set_aside": None}) if each.set_aside == SITE_CONSTANT else each
            for each in self.columns
        )
        return self.model_copy(update={"columns": columns})

    def sentence(self) -> str:
        """Return the task in a few words."""
        return self.family.title
