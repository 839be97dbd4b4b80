"""Engine `ray`: a Flower grid over long-lived Ray actors, with one call to each a round."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import ray
from ray import exceptions as failures

from fedboost.base.errors import FedBoostError, last_line
from fedboost.base.log import log
from fedboost.base.meter import shown_level
from fedboost.models.large.parts import path_of
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals.post import Body
from fedboost.sims.grid import SimulatedGrid
from fedboost.sims.population import SimulatedClients
from fedboost.sims.ray_session import ray_session
from fedboost.sims.ray_shard import Shard, lightened
from fedboost.sims.worker import Group
from fedboost.strategies.federation.supply import MOST_IN_A_PIECE

START_SECONDS = 240
TRIES = 3  # of one call: clients that end every worker they meet must end the run


@contextmanager
def ray_grid(
    simulated: SimulatedClients, memory: float, workers: int | None, address: str | None
) -> Iterator["RayGrid"]:
    """Yield a grid on the Ray at `address`, or on a private one, and then end its workers."""
    with ray_session(address, workers), closing(RayGrid(simulated, memory, workers)) as grid:
        yield grid


class RayGrid(SimulatedGrid):
    """A grid that sends each fixed group to the same worker, which keeps its scores.

    Workers hold nothing that cannot be recomputed, so one that dies is replaced and asked again.
    """

    def __init__(self, simulated: SimulatedClients, memory: float, workers: int | None) -> None:
        """Put the clients in Ray. The workers divide `memory`, and start when first needed."""
        super().__init__(simulated)
        try:
            self._simulated: Any = ray.put(simulated)
        except Exception as error:  # whatever the user's objects raise on being pickled
            reason = last_line(error.__cause__ or error)
            raise FedBoostError(f"the clients cannot be sent to Ray's workers: {reason}") from None
        self._actor_class = ray.remote(Shard)
        self._free_processors = _processors(ray.available_resources)
        wanted = workers or _processors(ray.cluster_resources) or 1
        self._workers = min(wanted, self._most_groups())
        self._gpus_each = _gpus_each(ray.available_resources, self._workers)
        self._memory = memory / self._workers
        self._actors: dict[int, Any] = {}
        self._loading: dict[int, list[Any]] = {}  # by worker: calls that precede its next one
        self._plan: bytes | None = None
        self._shared: Any = None
        self._progress: IO[str] | None = None  # what the workers log while they score costly models

    def close(self) -> None:
        """End the workers, and let Ray free what they were sent."""
        for actor in self._actors.values():
            ray.kill(actor)
        self._actors.clear()
        self._loading.clear()
        if self._progress:
            self._progress.close()
        self._simulated = None
        self._shared = None

    def share(self, plan: bytes, pool: Pool) -> None:
        super().share(plan, pool)
        self._plan = plan
        self._shared = ray.put((plan, pool))
        if any(packed.is_costly for packed in pool.packed) and not self._progress:
            self._progress = NamedTemporaryFile("r", encoding="utf-8")  # noqa: SIM115
        for worker, actor in self._actors.items():
            self._loading.setdefault(worker, []).append(actor.share.remote(self._shared))

    def _handle(self, groups: list[Group]) -> list[Body]:
        shards: dict[int, list[int]] = defaultdict(list)  # the places of each worker's groups
        for place, group in enumerate(groups):
            number = place if group.number is None else group.number
            shards[number % self._workers].append(place)
        calls = []
        for worker, shard in shards.items():
            if worker not in self._actors:
                # A worker that reserved a processor which is taken would wait for ever.
                has_processor = len(self._actors) < self._free_processors
                self._start(worker, cpus=1 if has_processor else 0)
            self._prepare_for_networks(worker)
            sent = [lightened(groups[place], self._plan) for place in shard]
            calls.append((worker, sent, self._actors[worker].handle.remote(sent)))
        by_group: dict[int, list[Body]] = {}
        for shard, call in zip(shards.values(), calls, strict=True):
            bodies = iter(self._result(*call))
            by_group |= {place: list(islice(bodies, len(groups[place].letters))) for place in shard}
        return [body for place in range(len(groups)) for body in by_group[place]]

    def _result(self, worker: int, sent: list[Group], call: Any) -> list[Body]:
        """Return a worker's replies. If it dies, start another and ask that."""
        for attempt in range(TRIES):
            if attempt:
                log.warning("Ray worker %d was lost; starting another in its place.", worker)
                ray.kill(self._actors[worker])
                self._start(worker, cpus=0)  # the cluster may have none left to reserve
                self._prepare_for_networks(worker)
                call = self._actors[worker].handle.remote(sent)
            try:
                if loading := self._loading.pop(worker, None):
                    ray.get(loading, timeout=START_SECONDS)
                self._show_progress_until(call)
                replies: list[Body] = ray.get(call)
                return replies
            except (failures.RayActorError, failures.OutOfMemoryError, failures.WorkerCrashedError):
                continue
            except failures.GetTimeoutError:
                raise FedBoostError(f"Ray started no worker within {START_SECONDS} s") from None
            except failures.RayError as error:
                raise FedBoostError(f"a Ray worker failed: {last_line(error)}") from None
        raise FedBoostError(
            f"a Ray worker died {TRIES} times over the same clients. It may be short of memory "
            "(lower store-memory or workers), or a loader or a model may crash it"
        )

    def _prepare_for_networks(self, worker: int) -> None:
        """Have a worker that is new to a costly pool tell its progress, and have its parts."""
        if not (self._progress and worker in self._loading):
            return
        actor = self._actors[worker]
        actor.tell_progress.remote(Path(self._progress.name))
        with suppress(failures.RayError):  # the call that follows meets it too
            for part in ray.get(actor.lacking.remote(), timeout=START_SECONDS):
                with path_of(part).open("rb") as file:
                    for start in range(0, part.size, MOST_IN_A_PIECE):
                        ray.get(actor.keep_piece.remote(part, start, file.read(MOST_IN_A_PIECE)))

    def _show_progress_until(self, call: Any) -> None:
        while self._progress and not ray.wait([call], timeout=1)[0]:
            for line in self._progress.readlines():
                log.log(shown_level(), "%s", line.strip())

    def _start(self, worker: int, cpus: int) -> None:
        options = self._actor_class.options(
            num_cpus=cpus, num_gpus=self._gpus_each if cpus else 0, scheduling_strategy="SPREAD"
        )
        actor: Any = options.remote()
        self._actors[worker] = actor
        self._loading[worker] = [actor.load.remote(self._simulated, self._memory)]
        if self._shared is not None:
            self._loading[worker].append(actor.share.remote(self._shared))


def _processors(resources: Callable[[], dict[str, float]]) -> int:
    return int(resources().get("CPU", 0))


def _gpus_each(resources: Callable[[], dict[str, float]], workers: int) -> float:
    """Return the share of a GPU to reserve for a worker. Ray hides all from one that has none."""
    gpus = resources().get("GPU", 0)
    return 1 / math.ceil(workers / gpus) - 1e-4 if gpus >= 1 else 0
