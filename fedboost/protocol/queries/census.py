"""The questions before round 1 of a secure run. All but four are sums."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats
from fedboost.data.schema import TARGET, Habit, Kind, Record, Tensor, Usage
from fedboost.protocol.messages import Malformed
from fedboost.protocol.privacy import names
from fedboost.protocol.privacy.numbers import Figures
from fedboost.protocol.queries.setup import as_declared, habits_at, refuse_rare_labels
from fedboost.protocol.query import MaskedQuery, Part, Query
from fedboost.protocol.site.view import Site
from fedboost.runs.plan import summand_of

if TYPE_CHECKING:
    from fedboost.data.describe import Description

MOST_BUCKETS = 4096
OCTAVES = 4096  # a float's sign and exponent


@dataclass
class Card:
    card: bytes


@dataclass
class ShowCard(Query[Card]):
    """The public half of the site's key for this run, signed. Its guard answers."""

    kind = "query.fedboost_card"
    reply = Card
    public = True

    def answer(self, site: Site) -> Card:
        raise Refusal(Reason.ONLY_MASKED)


@dataclass
class Done:
    pass


@dataclass
class Consent(Query[Done]):
    """Lets a site refuse a plan or a pool, or fail on its file, before another has spent."""

    kind = "query.fedboost_consent"
    reply = Done
    needs = "plan"
    public = True
    pool: list[bytes] = field(default_factory=list)  # the SHA-256 of each predictor

    def answer(self, site: Site) -> Done:
        try:
            client = site.data()
        except Refusal:
            raise
        except Exception:  # it may lie in a row. Each sum will meet it again, and log it
            if site.simulated:
                raise
            return Done()
        if client.weight is not None and site.plan().terms:
            raise Refusal(Reason.NO_WEIGHTS)
        return Done()


class Heading(Record):
    form: str
    named: bool
    sparse: bool
    columns: tuple[tuple[str, Kind | None], ...]
    tensors: tuple[Tensor, ...] = ()


@dataclass
class Headed:
    heading: Heading


@dataclass
class Outline(Query[Headed]):
    """The names and kinds of the site's columns, where no schema declares them."""

    kind = "query.fedboost_outline"
    reply = Headed
    public = True
    keeps_shape: int | None = None

    def answer(self, site: Site) -> Headed:
        found = _described(site, None, bool(self.keeps_shape))
        columns = tuple((column.name, column.kind) for column in found.columns)
        facts: dict[str, Any] = found.model_dump(include={"form", "named", "sparse"})
        return Headed(Heading(columns=columns, tensors=found.tensors, **facts))


@dataclass
class CountColumns(MaskedQuery):
    """Rows, sites whose target is text, and whose is no list of labels; each column's counts."""

    kind = "query.fedboost_columns"
    task: str | None = None
    columns: list[str] = field(default_factory=list)

    def part(self, site: Site) -> Part:
        from fedboost.data.census import counts_of
        from fedboost.data.describe import ColumnSummary
        from fedboost.data.values import column_key

        found = _described(site, self.task, keeps_shape=not self.columns)
        held = {column_key(c.name): c for c in found.columns}
        absent = ColumnSummary(name="")
        counts = [found.rows, found.range is None, found.labels is None]
        counts += [count for key in self.columns for count in counts_of(held.get(key, absent))]
        return Part(Figures(np.array(counts, np.int64) * bool(found.rows)))


@dataclass
class CountHolders(MaskedQuery):
    """For each column of a schema, how many sites have a value of it."""

    kind = "query.fedboost_holders"
    declared: str

    def part(self, site: Site) -> Part:
        from fedboost.data.client_rows import ClientRows
        from fedboost.data.declared import declared_in

        rows = declared_in(self.declared).restrict(ClientRows.training(site.data()))
        return Part(Figures(rows.X.notna().any().to_numpy(np.int64)))


@dataclass
class CountTargets(MaskedQuery):
    """How many targets lie between each two powers of two."""

    kind = "query.fedboost_targets"

    def part(self, site: Site) -> Part:
        from fedboost.data.client_rows import ClientRows

        y = np.asarray(ClientRows.training(site.data()).y, float) + 0.0
        octaves = (y.view(np.uint64) >> np.uint64(52)).astype(np.int64)
        return Part(Figures(np.bincount(octaves, minlength=OCTAVES)))


@dataclass
class CountWholes(MaskedQuery):
    """The target's `whole_numbers`, which show whether it looks like counts."""

    kind = "query.fedboost_wholes"

    def part(self, site: Site) -> Part:
        from fedboost.data.client_rows import ClientRows
        from fedboost.data.counting import whole_numbers

        y = np.asarray(ClientRows.training(site.data()).y)
        return Part(Figures(np.array(whole_numbers(y), np.int64) * bool(len(y))))


@dataclass
class CountDomains(MaskedQuery):
    """How many sites have a domain in each bucket. It finds a lone domain without its name."""

    kind = "query.fedboost_domains"
    buckets: int
    salt: int
    tested: int | None = None  # whether to go by the test rows

    def part(self, site: Site) -> Part:
        filled = np.zeros(_checked(self.buckets), np.int64)
        for name in _names(site, "domains", bool(self.tested)):
            filled[names.bucket(name, self.buckets, self.salt)] = 1
        return Part(Figures(filled))


@dataclass
class CountNames(MaskedQuery):
    """The labels or the domains that the sites hold, as `privacy.names` scatters them."""

    kind = "query.fedboost_names"
    of: str
    buckets: int
    salt: int

    def part(self, site: Site) -> Part:
        if self.of == "labels":
            refuse_rare_labels(site)
        held = dict.fromkeys(_names(site, self.of), 1)
        return Part(Figures(names.scattered(held, _checked(self.buckets), self.salt).ravel()))


@dataclass
class CountRows(MaskedQuery):
    """Under the plan: a hash that adds up, test rows, and training rows by domain."""

    kind = "query.fedboost_rows"
    needs = "plan"
    weights_by: str | None = None  # instead: whether it has weights, and those by domain or label

    def part(self, site: Site) -> Part:
        rows = site.rows()
        training = rows.training
        domains = rows.plan.domains
        groups = [training.domains == name for name in domains] or [np.ones(len(training), bool)]
        if self.weights_by == "label":
            totals = np.bincount(np.asarray(rows.weighing.y), rows.weighing.counts)
            return Part(
                Figures(reals=np.pad(totals, (0, len(rows.plan.data.labels) - len(totals))))
            )
        if self.weights_by:
            sizes = [training.counts[group].sum() for group in groups]
            return Part(Figures(reals=np.array([rows.weighted, *sizes], float)))
        counts = [summand_of(rows.digest), len(rows.test), *map(np.count_nonzero, groups)]
        return Part(Figures(np.array(counts)))

    def arranged(self, total: Figures) -> Any:
        return (total.reals if self.weights_by else total.counts)[None]


@dataclass
class CountHabits(MaskedQuery):
    """The rows of each of two labels, and then the `votes` of each column's habit."""

    kind = "query.fedboost_habits"
    columns: list[str]
    labels: str = "[]"  # as JSON
    declared: str | None = None

    def part(self, site: Site) -> Part:
        from fedboost.data.client_rows import ClientRows
        from fedboost.data.disagreement import votes
        from fedboost.data.inputs import label_places

        rows = np.zeros(2, np.int64)
        labels = json.loads(self.labels)
        if len(labels) == 2:
            places = label_places(ClientRows.training(site.data()).y, labels)
            rows = np.bincount(places[places >= 0], minlength=2)
        habits = _habits(site, self.columns, self.declared)
        return Part(Figures(np.concatenate([rows, *map(votes, habits)])))


@dataclass
class Compared:
    findings: bytes  # for each column that was asked about, a place in `FINDINGS`


@dataclass
class Compare(Query[Compared]):
    """How the site's habits differ from the total. The reply is in the clear, from a fixed list."""

    kind = "query.fedboost_compare"
    reply = Compared
    public = True
    columns: list[str]
    usage: list[str]  # of each column, as JSON
    declared: str | None = None

    def answer(self, site: Site) -> Compared:
        from fedboost.data.disagreement import FINDINGS, finding

        usages = map(Usage.model_validate_json, self.usage)
        asked = zip(self.columns, _habits(site, self.columns, self.declared), usages, strict=True)
        return Compared(bytes(FINDINGS.index(finding(*each)) for each in asked))

    def check(self, reply: Compared, client: str, sizes: Floats | None) -> None:
        from fedboost.data.disagreement import FINDINGS

        is_known = max(reply.findings, default=0) < len(FINDINGS)
        if not (is_known and len(reply.findings) == len(self.columns)):
            raise Malformed("it does not give a known finding for each column")


def _habits(site: Site, columns: list[str], declared: str | None) -> list[Habit]:
    found = habits_at(site, as_declared(site, declared), TARGET in columns)
    return [found.get(key, Habit()) for key in columns]


def _described(site: Site, task: Any, keeps_shape: bool) -> "Description":
    from fedboost.data.describe import describe
    from fedboost.data.persons import with_persons

    return describe(with_persons(site.data()), task, keeps_shape=keeps_shape)


def _names(site: Site, of: str, tested: bool = False) -> list[str]:
    from fedboost.data.client_rows import ClientRows
    from fedboost.data.describe import plain_label

    rows = (ClientRows.test if tested else ClientRows.training)(site.data())
    values = set(np.asarray(rows.y if of == "labels" else rows.domains).tolist())
    return [json.dumps(plain_label(value), ensure_ascii=False) for value in values]


def _checked(buckets: int) -> int:
    if not 0 < buckets <= MOST_BUCKETS:
        raise Refusal(Reason.QUESTION, f"names are counted in at most {MOST_BUCKETS:,} buckets")
    return buckets
