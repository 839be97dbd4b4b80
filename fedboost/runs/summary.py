"""What a finished run found: the contents of `summary.json`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from fedboost.base.errors import FedBoostError
from fedboost.base.files import check_format, reading
from fedboost.base.run_files import FORMAT, SUMMARY
from fedboost.core.families import Family, family_of
from fedboost.data.schema import KnownTask
from fedboost.runs.diagnosis import Diagnosis, Group, Interval
from fedboost.runs.validation import Validation

FaultKind = Literal[
    "missing", "late", "failed", "malformed", "non-finite", "lost its store", "left"
]


class Fault(BaseModel):
    client: str
    kind: FaultKind
    count: int = 0
    first: str  # the round, or the stage, in which it first happened
    detail: str = ""


@dataclass
class Bytes:
    """Messages' keys and values, as Flower's `count_bytes` counts them."""

    down: int = 0
    up: int = 0


class Joint(BaseModel):
    """What fitting the joint models took, over all sites."""

    rounds: int
    bytes_down: int
    bytes_up: int


class Score(BaseModel):
    """One mixture on the test rows. Its loss is the family's, or the one that `loss=` names.

    A family's own figures, which have no field here, are kept beside these under their keys.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float]

    loss: float
    worst_domain_loss: float
    rows: int  # words, for text
    accuracy: float | None = None
    auc: float | None = None
    auc_within_sites: float | None = None  # of pairs of rows from one site
    concordance: float | None = None
    concordance_within_sites: float | None = None
    brier: float | None = None
    rmse: float | None = None
    perplexity: float | None = None
    bits_per_byte: float | None = None
    unknown_share: float | None = None  # of the words: those that all count as one unknown word
    predictor: str | None = None  # the name of `best_single`
    persons: int | None = None  # or groups, among the rows, if some rows stay together
    margin: float | None = None  # of `site_rate`: half the 95% interval on the gain over it

    def figure(self, key: str) -> float | None:
        """Return a test figure, or None if the run does not have it."""
        return getattr(self, key, None)


class Certificate(BaseModel):
    """No weights have an objective below `lower_bound`; those found have `loss`."""

    loss: float
    lower_bound: float
    proven: bool  # whether the two are within the tolerance


class Pruning(BaseModel):
    predictors: int  # in the saved model
    size: int  # their bytes
    cost: float | None = None  # the rise in the objective on fitting rows, if it was measured


class Domain(BaseModel):
    name: str
    test_rows: int  # their summed weight, if they have weights
    losses: dict[str, float]  # on test rows, by mixture
    weight: float | None = None  # AFLBoost's final λ


class SiteGain(BaseModel):
    """Test loss alone less test loss with a mixture, and its 95% paired interval."""

    mean: float
    low: float | None = None  # None: too few rows for an interval
    high: float | None = None
    verdict: Literal["gains", "loses", "too few rows to tell"]

    @classmethod
    def between(cls, mean: float, low: float, high: float) -> "SiteGain":
        verdict: Any = "too few rows to tell"
        if low > 0:
            verdict = "gains"
        elif high < 0:
            verdict = "loses"
        interval = {"low": low, "high": high} if math.isfinite(low) else {}
        return cls(mean=mean, verdict=verdict, **interval)

    @property
    def margin(self) -> float:
        """Half of the interval. Without one, the site is taken to err by its whole gain."""
        return 2 * abs(self.mean) if self.low is None else self.mean - self.low


class SiteResult(BaseModel):
    """One site's test losses. `verdict` sets its own weights against staying alone."""

    name: str
    test_rows: int
    alone: float | None = None
    shared: float | None = None
    personal: float | None = None
    shared_gain: SiteGain | None = None
    personal_gain: SiteGain | None = None
    verdict: Literal["gains", "loses", "too few rows to tell", "no model of its own"]
    test_persons: int | None = None  # or groups, if some rows stay together
    test_weight: float | None = None  # of those rows together, if they have weights
    auc: dict[str, float] | None = None  # by mixture, if its test rows hold both of two labels
    concordance: dict[str, float] | None = None  # likewise, of survival

    @property
    def observations(self) -> int:
        """How many independent ones its test rows hold."""
        return self.test_persons or self.test_rows


class Privacy(BaseModel):
    """The protection of a secure run. From `epsilon` on, the keys are for differential privacy."""

    sites: list[str]
    simulated: bool
    declared: bool  # whether a schema file said what is public
    domains: bool | None = None  # whether there were sums by domain
    times: bool | None = None  # whether there were sums by the time to an event
    validated: bool | None = None  # whether groups of sites were left out in turn
    fewest_persons: int | None = None  # that a piece of the joint models' survey expected
    # Half of the 95% interval on the gain of `shared` and of `personal`. Empty if no site has one.
    margins: dict[str, float] | None = None
    epsilon: float | None = None  # spent
    delta: float | None = None
    person: str | None = None  # the column of the persons who are protected; otherwise, each row is
    colluding: int | None = None
    unit: Literal["client"] | None = None  # if whole clients are hidden, by a trusted server
    rate: float | None = None  # then, each client's chance to be asked for a sum
    noise: float | None = None  # and the deviation of the noise, where a reply is at most 1 long
    sums: int | None = None  # how many noisy sums the server got
    test_noise: float | None = None  # the deviation of each count of test rows
    loss_noise: float | None = None  # and of the test loss
    loss_cap: float | None = None  # the most that a row's loss counted for in that
    loss_is_bound: bool | None = None  # the loss lay within its noise, so a bound stands for it


class Disclosure(BaseModel):
    """What leaves the sites in a run on real ones without secure sums."""

    sites: list[str]
    simulated: bool
    form: Literal["table", "text", "symbols"]
    joint: bool
    models: bool  # whether sites contribute them
    domains: bool  # whether they are named by a column
    times: bool = False  # whether the target is a time to an event
    validated: bool = False  # whether each site scored a model that never saw it
    stock: list[str] = []  # the sites that are known to run the server's code


class Summary(BaseModel):
    format: Literal[1] = 1
    version: str
    strategy: Literal["fedboost", "aflboost"]
    method: str
    ledger: bool
    task: KnownTask
    rows: int  # test rows included
    rows_estimated: bool  # from a sample of a large population
    clients: int
    predictors: int
    rounds: int
    seconds: float | None = None
    bytes_down: int  # in the rounds; set-up and the final evaluation are counted apart
    bytes_up: int
    bytes_whole_pool: int  # had every message of the rounds carried the whole pool
    pool_bytes: int
    joint: Joint | None = None
    tree_losses: list[float] | None = None  # held out, of the joint forests with 0, 1, 2... trees
    setup_bytes: Bytes
    evaluation_bytes: Bytes
    part_bytes: Bytes | None = None  # in bringing clients the parts of large models
    evaluated_clients: int
    fit: dict[str, float]  # the objective on the fitting rows of the evaluated clients
    # ensemble, uniform and best_single; perhaps unpruned, personal, alone and site_rate
    test: dict[str, Score]
    intervals: dict[str, Interval] | None = None  # the shared model's figures, by their keys
    groups: list[Group] | None = None  # the same for each domain, if the user has named those
    validation: Validation | None = None
    certificate: Certificate | None = None
    model: Pruning
    domains: list[Domain]
    sites: list[SiteResult]
    faults: list[Fault]
    notes: list[str]
    warnings: list[str] | None = None  # those of the notes that say what will hurt
    outcome: str | None = None  # what is predicted, in words
    privacy: Privacy | None = None
    disclosure: Disclosure | None = None
    diagnosis: Diagnosis | None = None
    loss: str | None = None  # the title of the loss in every figure, if it is not the usual one

    @property
    def hides_clients(self) -> bool:
        """Whether the run was private for whole clients, so that it records nothing of any one."""
        return self.privacy is not None and self.privacy.unit == "client"

    @property
    def has_domain_losses(self) -> bool:
        """Whether there are test losses by domain, which a protected run may lack."""
        return any(domain.losses for domain in self.domains)

    @property
    def family(self) -> Family:
        """The task's family, for its words and its loss. It knows nothing of the labels."""
        return family_of(self.task)


def read_summary(folder: Path) -> Summary:
    path = folder / SUMMARY
    if not path.is_file():
        raise FedBoostError(f"{folder} is not the folder of a finished run")
    with reading(path, "run's summary"):
        return Summary.model_validate(check_format(path.read_bytes(), FORMAT))
