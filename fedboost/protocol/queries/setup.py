"""The questions before round 1. Each imports what its answer needs only when it is asked."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedboost.base.errors import gist
from fedboost.base.log import log
from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats
from fedboost.data.schema import TARGET, Habit
from fedboost.models.packed import Packed
from fedboost.protocol.messages import Malformed, Receipt, encode, framed_size, squeezed, unsqueezed
from fedboost.protocol.query import Query
from fedboost.protocol.site.view import Site
from fedboost.runs.plan import FEWEST_ROWS_TO_FIT, versions

if TYPE_CHECKING:
    from fedboost.data.client_data import ClientData
    from fedboost.data.describe import Description


@dataclass
class Greeting:
    name: str
    version: str
    description: bytes | None = None
    offers: int | None = None  # whether it has a model of its own

    @cached_property
    def described(self) -> "Description | None":
        from fedboost.data.describe import Description

        readable = self.description is not None and self.version == versions()
        return unsqueezed(Description, self.description or b"") if readable else None


@dataclass
class Name(Query[Greeting]):
    kind = "query.fedboost_name"
    reply = Greeting
    public = True
    version: str = field(default_factory=versions)

    def answer(self, site: Site) -> Greeting:
        return Greeting(str(site.data().name), versions())


@dataclass
class Describe(Query[Greeting]):
    """A client's name, and what a schema needs to know of its rows."""

    kind = "query.fedboost_describe"
    reply = Greeting
    seed: int
    vocabulary: int
    task: str | None = None
    declared: str | None = None
    by_label: int | None = None  # whether to count each label's rows, for class weights
    keeps_shape: int | None = None  # whether images and token ids are not taken for columns
    may_be_counts: int | None = None

    def answer(self, site: Site) -> Greeting:
        from fedboost.data.describe import describe, sizes_by_label
        from fedboost.data.habits import guessed_target

        task: Any = self.task
        client = as_declared(site, self.declared)
        flags = site.guarded, bool(self.keeps_shape), bool(self.may_be_counts)
        found = describe(client, task, self.seed, self.vocabulary, *flags)
        if not found.tensors:
            habits = habits_at(site, client, guessed_target(task, self.declared))
            found = found.model_copy(update={"habits": habits})
        if found.labels or self.by_label:
            refuse_rare_labels(site)
        if self.by_label:
            found = found.model_copy(update={"by_label": sizes_by_label(client, self.seed)})
        offers = site.gives_models and site.own_models is not None
        return Greeting(found.name, versions(), squeezed(found), int(offers))

    def check(self, reply: Greeting, client: str, sizes: Floats | None) -> None:
        if reply.version == versions() and reply.described is None:
            raise Malformed("it lacks a description")


def as_declared(site: Site, declared: str | None) -> "ClientData":
    """Return the site's rows with their persons, and within the schema if there is one."""
    from fedboost.data.declared import declared_in
    from fedboost.data.persons import with_persons

    client = with_persons(site.data())
    return declared_in(declared).restricted(client) if declared else client


def habits_at(site: Site, client: "ClientData", of_target: bool) -> dict[str, Habit]:
    """Return how the site writes each column.

    A placeholder in the target may be one row's value, so a real site refuses rather than tell it.
    """
    from fedboost.data.habits import habits_of

    habits = habits_of(client, of_target)
    value = habits.get(TARGET, Habit()).placeholder
    if site.guarded and value:
        advice = f"if {value:.10g} is missing, write map = 'COLUMN:{value:.10g}=' in node.toml"
        raise Refusal(Reason.PLACEHOLDER, advice)
    return habits


def refuse_rare_labels(site: Site) -> None:
    """Raise before a real site lists its labels, if they are rather its rows' own values."""
    from fedboost.data.describe import has_rare_labels

    if site.guarded and has_rare_labels(site.data()):
        raise Refusal(Reason.RARE_LABELS)


@dataclass
class Holding:
    holds: int


@dataclass
class Holds(Query[Holding]):
    """Whether the training rows had this digest, perhaps before more were added at one end."""

    kind = "query.fedboost_holds"
    reply = Holding
    digest: str
    alone: int  # whether none may have been added

    def answer(self, site: Site) -> Holding:
        from fedboost.data.client_rows import ClientRows
        from fedboost.data.values import fingerprint

        hashes = ClientRows.training(site.data()).hashes
        ends = [np.cumsum(rows)[FEWEST_ROWS_TO_FIT - 1 :] for rows in (hashes, hashes[::-1])]
        sums = ends[0][-1:] if self.alone else np.concatenate(ends)
        return Holding(int(int(self.digest, 16) in map(fingerprint, sums.tolist())))


@dataclass
class Contribution:
    next: int = 0  # where to go on, if the budget cut the reply short
    names: list[str] = field(default_factory=list)
    predictors: list[bytes] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    too_large: str | None = None  # a model that fits in no reply, and its size
    size: int | None = None


@dataclass
class Contribute(Query[Contribution]):
    """A client's models from the `first` on: those that it has, and with `fit` those it can fit."""

    kind = "train.fedboost_contribute"
    reply = Contribution
    needs = "plan"
    fit: int
    first: int

    def answer(self, site: Site) -> Contribution:
        from fedboost.protocol.site.contribution import offers

        if not site.gives_models:
            return Contribution(failures=[Reason.MODELS.value])
        gift = Contribution()
        makers = offers(site.rows(), bool(self.fit), site.own_models)
        for place, (name, make) in list(enumerate(makers.items()))[self.first :]:
            try:
                payload = make().payload
            except Exception as error:  # the site's other models may still be of use
                if site.guarded:
                    log.error("Site %r, model %r: %s", site.rows().name, name, error)
                gift.failures.append(f"{name}: {Reason.UNFITTED if site.guarded else error}"[:300])
                continue
            fuller = replace(
                gift, names=[*gift.names, name], predictors=[*gift.predictors, payload]
            )
            if site.limit and framed_size(encode(fuller)) > site.limit:
                cut_short = replace(gift, next=place)
                return cut_short if gift.names else Contribution(too_large=name, size=len(payload))
            gift = fuller
        return gift

    def check(self, reply: Contribution, client: str, sizes: Floats | None) -> None:
        try:
            sent = zip(reply.names, reply.predictors, strict=True)
            origins = [Packed(payload).header.origin for _, payload in sent]
        except (ValueError, TypeError) as error:
            raise Malformed(gist(error)) from None
        if any(not origin or origin.site != client for origin in origins):
            raise Malformed("a predictor is not marked as its own")


@dataclass
class Deliver(Query[Receipt]):
    """Only a parcel of predictors, which the client has kept by the time that it answers."""

    kind = "train.fedboost_deliver"
    reply = Receipt
    public = True

    def answer(self, site: Site) -> Receipt:
        return Receipt(kept=1)


@dataclass
class Piece(Query[Receipt]):
    """Part of a joint model, or of a question about one, that the budget cannot hold whole."""

    kind = "train.fedboost_piece"
    reply = Receipt
    public = True
    key: str
    start: int
    piece: bytes

    def answer(self, site: Site) -> Receipt:
        site.keep_piece(int(self.key, 16), self.start, self.piece)
        return Receipt(kept=1)
