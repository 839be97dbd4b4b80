"""Scores for a few clients at once: a model's call costs milliseconds however few the rows."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints
from fedboost.data.inputs import Batch, Features, Inputs
from fedboost.models.joint_pool import out_of_fold
from fedboost.models.outputs import MOST_OUTPUTS, outputs, score
from fedboost.models.packed import Packed
from fedboost.models.pool import blaming
from fedboost.protocol.site.rows import SiteRows
from fedboost.protocol.site.store import key_name


class _Stack:
    """Several sites' batches, one after the other."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        ends = np.cumsum([0, *map(len, batches)]).tolist()
        self.spans = [slice(*ends[member : member + 2]) for member in range(len(batches))]
        self.inputs = Inputs.joined([batch.inputs for batch in batches])
        targets = [batch.y for batch in batches if batch.y is not None]
        self.y = np.concatenate(targets) if targets else None

    @cached_property
    def rows(self) -> list[Ints]:
        return [np.arange(span.start, span.stop) for span in self.spans]

    def encode(self, features: Features) -> None:
        """Encode all rows once, where each predictor's share of them would be encoded anew."""
        with suppress(FedBoostError):  # it fails again for the site at fault alone
            self.inputs.encoded(features)


class GroupScores:
    """Some sites, and the scores worked out for them so far.

    Scoring rows together can change a score's last bits. So that results repeat, the sites that
    are scored together depend only on the group, never on what happens to be stored.
    """

    def __init__(self, sites: Sequence[SiteRows], limit: float) -> None:
        self.sites = sites
        self.members = {site.name: member for member, site in enumerate(sites)}
        self._limit = limit
        self._weighing = _Stack([site.weighing for site in sites])
        precision = sites[0].plan.data.family.precision
        self._table: NDArray[Any] = np.empty((0, len(self._weighing.inputs)), precision)
        self._slots: dict[int, int] = {}
        self._failures: dict[tuple[int, int], Exception] = {}
        self._tests: dict[int, Floats] = {}
        # The rows are held as given, per site, stacked and encoded, with their hashes and domains.
        width = max(len(sites[0].plan.data.columns), 2)
        self.size = len(self._weighing.inputs) * (32 * width + 64) + 2_000 * len(sites)

    def scores(self, member: int, keys: Sequence[int], pool: Mapping[int, Packed]) -> Floats:
        """Return H for one site, shape (keys, its examples)."""
        try:
            rows = self._rows(keys)
        except KeyError:
            unscored = self.unscored(keys)
            self.reserve(len(unscored), len(pool))
            for key in sorted(unscored, key=lambda key: pool[key].header.backbone):
                self.fill(pool[key], range(len(self.sites)))
            rows = self._rows(keys)
        if self._failures:
            for key in keys:
                if failure := self._failures.get((member, key)):
                    raise failure
        return np.asarray(self._table[rows, self._weighing.spans[member]], float)

    def unscored(self, keys: Sequence[int]) -> list[int]:
        return [key for key in dict.fromkeys(keys) if key not in self._slots]

    def reserve(self, more: int, pool_size: int) -> None:
        """Make room for more predictors' scores."""
        used = len(self._slots)
        old = self._table
        if used + more > len(old):
            capacity = max(used + more, min(2 * len(old), pool_size))
            self._table = np.empty((capacity, old.shape[1]), old.dtype)
            self._table[:used] = old[:used]
            self.size += self._table.nbytes - old.nbytes

    def fill(self, packed: Packed, members: Sequence[int]) -> None:
        """Score a predictor for these sites in one call; a site that fitted it is scored apart."""
        scores = self._table[self._slots.setdefault(packed.key, len(self._slots))]
        origin = packed.header.origin
        maker = self.members.get(origin.site, -1) if origin else -1
        calls = [members]
        if packed.header.joint:
            calls = [[member] for member in members]
        elif maker >= 0 and maker in members and self.sites[maker].trained_on_weighing_rows(origin):
            calls = [[maker], [member for member in members if member != maker]]
        for group in filter(None, calls):
            try:
                self._score(packed, group, scores)
            except FedBoostError:  # one site's rows must not fail its neighbours
                for member in group:
                    try:
                        self._score(packed, [member], scores)
                    except FedBoostError as error:
                        self._failures[member, packed.key] = error

    def test_outputs(self, member: int, packed: Packed, rows: Ints) -> Floats:
        """Return a predictor's outputs on `rows`, one of the `pieces` of a site's test rows."""
        with blaming(key_name(packed.key)):
            features = packed.header.features
            stack = self._test
            labels = max(len(self._weighing.inputs.schema.labels), 1)
            if stack is None or len(stack.inputs) * labels > MOST_OUTPUTS:
                return outputs(packed.model, features, self.sites[member].test.inputs.take(rows))
            if (values := self._tests.get(packed.key)) is None:
                try:
                    values = outputs(packed.model, features, stack.inputs)
                except Exception:  # perhaps for a neighbour's rows
                    return outputs(packed.model, features, self.sites[member].test.inputs)
                if len(self.sites) > 1 and self.size + values.nbytes <= self._limit:
                    self._tests[packed.key] = values
                    self.size += values.nbytes
            if member == len(self.sites) - 1 and packed.key in self._tests:  # all have had it
                self.size -= self._tests.pop(packed.key).nbytes
            return values[stack.spans[member]]

    def rows_to_score(self, key: int, testing: bool) -> Inputs | None:
        """Return the test rows or the weighing rows, unless the predictor has scored them."""
        if key in (self._tests if testing else self._slots):
            return None
        stack = self._test if testing else self._weighing
        return stack.inputs if stack else None

    def keep(self, key: int, values: Floats, testing: bool, pool_size: int) -> None:
        """Take a predictor's outputs on the `rows_to_score`, which were worked out elsewhere."""
        if testing:
            self._tests[key] = values
            self.size += values.nbytes
            return
        self.reserve(1, pool_size)
        scores = self._weighing.inputs.schema.family.scores(values, self._weighing.y)
        self._table[self._slots.setdefault(key, len(self._slots))] = scores

    @cached_property
    def _test(self) -> _Stack | None:
        """All the sites' test rows, unless some site's are unsound, which must fail it alone."""
        try:
            return _Stack([site.test for site in self.sites])
        except Exception:
            return None

    def _rows(self, keys: Sequence[int]) -> Ints:
        return np.fromiter(map(self._slots.__getitem__, keys), np.int64, len(keys))

    def _score(self, packed: Packed, members: Sequence[int], scores: NDArray[Any]) -> None:
        stack = self._weighing
        site = self.sites[members[0]]
        origin = packed.header.origin
        with blaming(key_name(packed.key)):
            if packed.header.joint:
                scores[stack.spans[members[0]]] = out_of_fold(packed, site.weighing)
            elif origin is not None and site.trained_on_weighing_rows(origin):
                scores[stack.spans[members[0]]] = site.out_of_fold(origin)
            elif len(members) == len(self.sites):
                scores[:] = score(packed.model, packed.header.features, stack.inputs, stack.y)
            else:
                rows = np.concatenate([stack.rows[member] for member in members])
                if packed.header.features is not None:
                    stack.encode(packed.header.features)
                inputs = stack.inputs.take(rows)
                y = None if stack.y is None else stack.y[rows]
                scores[rows] = score(packed.model, packed.header.features, inputs, y)


def score_together(
    wanted: Mapping[int, Sequence[GroupScores]], pool: Mapping[int, Packed], testing: bool
) -> None:
    """Score each costly predictor in one call for all the groups that want it, by its key.

    So a network sees large batches, and each backbone is loaded once. If the call fails, each group
    is left to meet the failure by itself.
    """
    for key in sorted(wanted, key=lambda key: pool[key].header.backbone):
        packed = pool[key]
        if not packed.is_costly or packed.header.origin:
            continue
        waiting = {group: group.rows_to_score(key, testing) for group in wanted[key]}
        rows = {group: inputs for group, inputs in waiting.items() if inputs}
        if not rows:
            continue
        try:
            values = outputs(packed.model, None, Inputs.joined(list(rows.values())))
        except Exception:
            continue
        ends = np.cumsum([len(inputs) for inputs in rows.values()])
        for group, own in zip(rows, np.split(values, ends[:-1]), strict=True):
            group.keep(key, own, testing, len(pool))


class ScoreCache:
    """Groups' scores within a memory limit. The one in use is kept whatever its size."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._groups: dict[Hashable, GroupScores] = {}
        self._current: Hashable = None
        self._others = 0  # bytes of all but the current group

    def get(self, key: Hashable, sites: Callable[[], Sequence[SiteRows]]) -> GroupScores:
        groups = self._groups
        if key == self._current:
            return groups[key]
        if key in groups:
            group = groups.pop(key)
            self._others -= group.size
        else:
            group = GroupScores(sites(), self.limit)
        if self._current is not None:
            self._others += groups[self._current].size
        # Clients are visited in turn, so the group just left is the last to be needed again.
        while groups and self._others + group.size > self.limit:
            self._others -= groups.popitem()[1].size
        groups[key] = group
        self._current = key
        return group
