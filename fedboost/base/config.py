"""The settings of an experiment. Each field is a TOML key and a command-line flag."""

import re
import warnings
from collections.abc import Callable, Mapping, Set
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from fedboost.base.errors import FedBoostError
from fedboost.base.migrations import as_begun, stored_settings
from fedboost.base.mode import COHORT, DELTA, Mode, asks_everyone, refuse_conflicts, with_implied

SomeSettings = TypeVar("SomeSettings", bound="Settings")
SAMPLINGS = ("weighted", "uniform", "none")
SamplingRule = Callable[[Any, int], Any]  # from the weights and the budget, to γ
Mirror = Literal["entropy", "euclidean"]
Engine = Literal["local", "ray", "flower", "sites"]
# How a column is written, where one cell cannot show it.
Notation = Literal[
    "plain",  # numbers with a decimal point and no commas; dates that show no order
    ".",  # the decimal mark, with the other between thousands
    ",",
    "day-first",
    "month-first",
    "mixed",  # one way at some clients, and another at others
    "text",  # categories, among which a number counts by its value
    "by value",  # the same, of --categorical: a model is given `1.0` as `1`
    "verbatim",  # categories, among which `1.1` and `1.10` differ
]
# In `ill:<=5=low`, a sign of comparison keeps its `=`.
RESPELLING = re.compile(r"(.+?)(?<![<>!])=(.*)")
HUB = "hf:"  # before the name of a model on the Hugging Face Hub, in the place of a path
ALL = "all"  # a cache with no limit
_TASK = "classification, regression, count, survival, density or text. Default: guessed."
_SCHEMA = "File that declares what is public: columns, ranges, categories and labels."
_PERSON = "Column that names each row's person, whose rows stay together. Default: found."
_FLOWERS_KEYS = {
    **dict.fromkeys(
        ["fraction-train", "fraction-fit", "min-train-nodes", "min-fit-clients"],
        "here, clients_per_round is the number of clients that a round asks",
    ),
    **dict.fromkeys(
        ["fraction-evaluate", "min-evaluate-nodes", "min-evaluate-clients"],
        "here, clients are tested once, after the last round, and evaluation_clients says how many",
    ),
    **dict.fromkeys(
        ["min-available-nodes", "min-available-clients"],
        "here, sites names the clients to wait for, and wait says for how long",
    ),
    **dict.fromkeys(
        ["noise-multiplier", "clipping-norm", "num-sampled-clients"],
        "here, give epsilon and unit client, which choose the noise and the clipping themselves",
    ),
    **dict.fromkeys(["num-rounds", "num-server-rounds"], "give rounds, or num_rounds to start"),
    "weighted-by-key": "here, clients count by their rows, and ClientData.weight weighs those",
}
# pydantic keeps outdated methods of these names.
warnings.filterwarnings("ignore", 'Field name "validate" in "(Running|Experiment)" shadows')
warnings.filterwarnings("ignore", 'Field name "schema" in "(Columns|Learning|NodeConfig)" shadows')


def size_in_bytes(size: str) -> int:
    """Read a size such as `2MB` or `512 KiB`."""
    try:
        return int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError:
        raise ValueError(f"{size!r} is not a size such as 500kB or 2MB") from None


def anchored(path: Path | str, folder: Path = Path()) -> Path:
    """Return a path that was written in a folder as an absolute one, and `hf:NAME` as it is."""
    if str(path).startswith(HUB):
        return Path(path)
    return (folder / Path(path).expanduser()).absolute()


def _check_size(size: str) -> str:
    if size_in_bytes(size) < 1:
        raise ValueError(f"{size!r} holds nothing")
    return size


def _count_or_size(value: object) -> int | str:
    text = str(value).strip()
    if re.fullmatch(r"[+-]?[\d.]+", text):
        if not text.isdigit() or int(text) < 1:
            raise ValueError(f"{text} is not a whole number of predictors, 1 or more")
        return int(text)
    return _check_size(text)


def _room(value: object) -> int | str:
    if str(value).strip().lower() == ALL:
        return ALL
    return 0 if value is None or str(value).strip() == "0" else _count_or_size(value)


def _sampling(value: object) -> object:
    if not (callable(value) or (isinstance(value, str) and (value in SAMPLINGS or ":" in value))):
        raise ValueError(f"should be {', '.join(SAMPLINGS)} or module:function, not {value!r}")
    return value


def _reference(value: object) -> str:
    """How a function is written in a run's settings."""
    named: Any = value if hasattr(value, "__qualname__") else type(value)
    return value if isinstance(value, str) else f"{named.__module__}:{named.__qualname__}"


def _many(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


def _respellings(entries: tuple[str, ...]) -> tuple[str, ...]:
    """An entry may hold several, a line each, since a node's config has no lists."""
    lines = tuple(line for entry in entries for line in entry.splitlines() if line.strip())
    for line in lines:
        if not RESPELLING.fullmatch(line):
            raise ValueError(f"{line!r} is not OLD=NEW or COLUMN:OLD=NEW")
    return lines


Names = Annotated[tuple[str, ...], BeforeValidator(_many)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(_many)]
Size = Annotated[str, AfterValidator(_check_size)]
Amount = Annotated[int | str, BeforeValidator(_count_or_size)]  # predictors, or bytes with a unit
Room = Annotated[int | str, BeforeValidator(_room)]
Sampling = Annotated[
    str | SamplingRule, BeforeValidator(_sampling), PlainSerializer(_reference, when_used="json")
]


def setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default=default, description=description, **limits)


class Settings(BaseModel):
    """Keys are written with hyphens or underscores; an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
    )

    def part(self, kind: type["Settings"]) -> dict[str, Any]:
        """The values of the fields that `kind` has."""
        return {name: getattr(self, name) for name in kind.model_fields}


class Reading(Settings):
    """How a file is read."""

    encoding: str | None = setting(None, "Text encoding, if it is not UTF-8, UTF-16 or cp1252.")
    separator: str | None = setting(None, "Character between cells, or 'tab'.")
    decimal: Literal[".", ","] | None = setting(None, "Decimal mark.")
    dates: Literal["day-first", "month-first"] | None = setting(None, "How to read 01/02/2024.")
    header: bool = setting(True, "Whether a line names the columns. If not, they are x0, x1, ...")
    header_row: int | None = setting(None, "Line of the column names, from 1.", ge=1)
    sheet: str | None = setting(None, "Sheet of a workbook. Default: the first.")
    missing: Names = setting(("?", "NA", "N/A", "NaN"), "Marks a missing value, as '' does.")
    categorical: Names = setting((), "Column to read as categories, even if it holds numbers.")
    map: Annotated[Names, AfterValidator(_respellings)] = setting(
        (), "Read one value as another: OLD=NEW, or COLUMN:OLD=NEW."
    )
    stray_as_missing: bool = setting(
        False, "Read as missing each cell that is no number or date, where its column holds those."
    )
    _expected: dict[str, Notation] = PrivateAttr({})

    def expecting(self, notations: Mapping[str, Notation]) -> Self:
        """A copy that knows, by `column_key`, how a pool or the training rows have some columns."""
        copy = self.model_copy()
        copy._expected = {**notations, **self._expected}
        return copy

    @property
    def expected(self) -> Mapping[str, Notation]:
        return self._expected


class Columns(Reading):
    """What a table's columns are for, and which rows are kept for testing."""

    target: str | None = setting(None, "Column to predict, or a comparison such as 'num>0'.")
    event: str | None = setting(
        None, "Column, or comparison, that says if the target's time ended in the event."
    )
    text: str | None = setting(None, "Column of text, for next-word prediction.")
    domain: str | None = setting(None, "Column that names each row's domain. Default: the client.")
    weight: str | None = setting(None, "Column of the rows' weights: 2 counts a row twice.")
    exposure: str | None = setting(None, "Column of the time or size that each count is over.")
    drop: Names = setting((), "Column to leave out.")
    task: str | None = setting(None, _TASK)
    test_fraction: float = setting(0.2, "Share of rows kept for testing.", ge=0, lt=1)
    test_latest: str | None = setting(None, "Test on each client's latest rows by this column.")
    test_group: str | None = setting(None, "Test on whole groups of this column.")
    seed: int = setting(0, "Seed of every random choice.", ge=0, lt=2**32)
    schema: Path | None = setting(None, _SCHEMA)  # type: ignore[assignment]
    person: str | None = setting(None, _PERSON)


class Data(Columns):
    """Where a simulation's clients come from."""

    data: Path | None = setting(None, "A table, or a folder with a file per client.")
    loader: str | None = setting(None, "module:function that returns a Mapping of clients.")
    test: Path | None = setting(None, "Test rows, laid out as --data is, or one file for all.")
    client: Names = setting((), "Column that names each row's client.")
    partition: Literal["iid", "dirichlet"] | None = setting(
        None, "Split a table that has no client column."
    )
    clients: int = setting(10, "Number of clients that --partition makes.", ge=1)
    concentration: float = setting(0.5, "Dirichlet parameter; lower is more uneven.", gt=0)


class Learning(Settings):
    """What a strategy does. `FedBoost` and `AFLBoost` take these as keyword arguments."""

    method: str = setting("adaptive", "Learns the weights: adaptive, exact, paper or em.")
    joint: bool = setting(
        False, "Fit trees and a linear model across the sites. Default of a run on a table: on."
    )
    budget: Amount = setting(32, "Most that a message holds: predictors, or bytes as in 2MB.")
    clients_per_round: int | None = setting(
        COHORT, "Clients asked a round; 0 for all. Method exact asks all.", ge=0
    )
    seed: int = setting(0, "Seed of every random choice.", ge=0, lt=2**32)
    task: str | None = setting(None, _TASK)
    contributors: int | None = setting(
        None, "Most clients that contribute models. Default: 70; 0 with a pool or --joint.", ge=0
    )
    cross_fit: bool | None = setting(
        None, "Use every training row both to fit and to weigh. Default: on with exact."
    )
    class_weight: Literal["balanced"] | None = setting(
        None, "Let each label count the same, however rare it is."
    )
    loss: str | None = setting(
        None, "What the weights minimise: brier, huber:BEND, pinball:QUANTILE or a registered loss."
    )
    point_masses: bool = setting(False, "Add a point mass on each symbol to the pool (density).")
    vocabulary: int = setting(
        10_000,
        "Most words that a text run knows; 0 takes all, as neural models do.",
        ge=0,
        le=10**6,
    )
    domain_cap: float = setting(1.0, "AFLBoost: most weight that a domain gets.", gt=0, le=1)
    divergence: bool = setting(False, "Take each client's entropy off its loss (density).")
    ledger: bool = setting(True, "adaptive: let the server remember each client's last replies.")
    cache: Room = setting(
        ALL, "adaptive: predictors, or bytes, that a client keeps beside its scores; 0 for neither."
    )
    tolerance: float = setting(1e-4, "exact: stop once provably this near the optimum.", ge=0)
    sampling: Sampling = setting(
        "weighted", "How predictors are drawn: module:function; for paper also uniform or none."
    )
    mirror: Mirror = setting("entropy", "paper: the mirror map.")
    step_size: float = setting(0.001, "paper: step on the predictors' weights.", gt=0)
    domain_step_size: float = setting(0.01, "paper: AFLBoost's step on the domains' weights.", gt=0)
    l1: float = setting(0.0, "paper: strength of the l1 term.", ge=0)
    secure: bool = setting(
        False, "Let the server learn only sums over all sites. Its default method is exact."
    )
    schema: Path | None = setting(None, _SCHEMA)  # type: ignore[assignment]
    epsilon: float | None = setting(
        None,
        "Differential privacy: the ε to spend. For rows, it implies --secure.",
        ge=0.001,
        le=100,
    )
    unit: Literal["row", "client"] = setting("row", "What --epsilon hides: a row, or a client.")
    domains: Names = setting((), "With --unit client: the name of a domain that AFLBoost serves.")
    delta: float = setting(DELTA, "The δ that goes with --epsilon.", ge=1e-15, le=1e-3)
    person: str | None = setting(None, _PERSON)
    colluding: int = setting(1, "--epsilon holds though this many sites help the server.", ge=0)
    sites: Names = setting((), "Name of a site to wait for before the run starts.")
    wait: float = setting(300, "Seconds to wait for sites, at the start or if one leaves.", gt=0)

    @property
    def byte_budget(self) -> int | None:
        return size_in_bytes(self.budget) if isinstance(self.budget, str) else None

    @property
    def mode(self) -> Mode:
        return Mode.of(self)

    @model_validator(mode="before")
    @classmethod
    def _add_implied(cls, values: Any) -> Any:
        return with_implied(values) if isinstance(values, Mapping) else values

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        refuse_conflicts(self)
        if self.method == "paper" and isinstance(self.budget, str):
            raise ValueError("method paper takes a budget in predictors, not in bytes")
        if self.sampling not in SAMPLINGS and isinstance(self.budget, str):
            raise ValueError("a sampling function takes a budget in predictors, not in bytes")
        return self


class Running(Settings):
    """How long a run lasts, and what is done with its weights."""

    rounds: int = setting(500, "Most rounds.", ge=1)
    timeout: float = setting(600, "Seconds to wait for a client's reply.", gt=0)
    evaluation_clients: int = setting(
        100, "Clients asked for the final evaluation; 0 for none. Otherwise exact asks all.", ge=0
    )
    importance: int = setting(
        40_000, "Most shuffled rows to score, to see which columns matter; 0 for none.", ge=0
    )
    validate: Literal["sites"] | None = setting(  # type: ignore[assignment]
        None, "Also score each site with joint models that were fitted without it."
    )
    keep: Amount | None = setting(None, "Prune the saved model to this many predictors or bytes.")
    prune_tolerance: float | None = setting(
        None, "Prune the saved model as far as this much loss allows.", ge=0
    )


class Simulating(Settings):
    """What runs the simulated clients."""

    engine: Engine = setting("local", "What runs the clients.")
    workers: int | None = setting(
        None, "Workers of engines ray and flower. Default: one a core.", ge=1
    )
    ray_address: str | None = setting(None, "Ray cluster to join. Default: start a local one.")
    store_memory: Size = setting(
        "2GB", "Memory for simulated clients' rows and scores, divided among the workers."
    )
    backbones: Paths = setting((), "Folder or hf:NAME of a large model that clients have already.")
    dropout: float = setting(0.0, "Share of training replies to drop, by the seed.", ge=0, lt=1)


class Experiment(Simulating, Running, Learning, Data):
    """Everything that `fedboost run` takes."""

    strategy: Literal["fedboost", "aflboost"] = setting(
        "fedboost", "Best on average (fedboost) or for the worst-served domain (aflboost)."
    )
    pool: Paths = setting((), "A model's file or folder, a folder of those, or hf:NAME.")
    pool_labels: Names = setting(
        (), "What a model's numbered labels stand for, in order: A,B,C, or MODEL=A,B,C for one."
    )
    models: str | None = setting(None, "module:function that chooses what clients fit.")
    plugin: Names = setting((), "Module to import first, which registers your own classes.")
    start_from: Path | None = setting(None, "Earlier run whose pool and weights to start from.")
    out: Path = setting(Path("run"), "The run folder.")
    overwrite: bool = setting(False, "Replace a run that is in the folder.")
    resume: bool = setting(False, "Carry on from the folder's checkpoint, if it has one.")


def checked(kind: type[SomeSettings], values: Mapping[str, Any]) -> SomeSettings:
    """Validate settings. The error is one line that names each one at fault."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem, kind) for problem in error.errors())
        raise FedBoostError("; ".join(problems)) from None


def first_change(before: Mapping[str, Any], now: Mapping[str, Any], free: Set[str]) -> str | None:
    """Name a setting that differs from a stored run's, other than those that are `free` to."""
    defaults = Experiment().model_dump(mode="json", by_alias=True)
    now = stored_settings(as_begun(before, now), defaults)
    before = stored_settings(before, defaults)
    if asks_everyone(before):  # so the cohort changes nothing
        free = free | {"clients-per-round"}
    for key in sorted({*before, *now} - free):
        if before.get(key) != now.get(key):
            return f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
    return None


def _explain(problem: Any, kind: type[Settings]) -> str:
    key = str(problem["loc"][0]).replace("_", "-") if problem["loc"] else ""
    if problem["type"] == "extra_forbidden":
        if key in _FLOWERS_KEYS:
            return (
                f"{problem['loc'][0]!r} is a setting of Flower's strategies; {_FLOWERS_KEYS[key]}"
            )
        near = get_close_matches(key, [name.replace("_", "-") for name in kind.model_fields], 1)
        return f"unknown key {problem['loc'][0]!r}" + "".join(f" (is it {n!r}?)" for n in near)
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{key}: {problem['msg'].removeprefix('Input ')}, not {problem['input']!r}"
