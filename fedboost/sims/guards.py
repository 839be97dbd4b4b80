"""The keys and ledgers of simulated sites, so that a secure simulation runs the real masking."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from fedboost.base.run_files import STORES
from fedboost.client.guard import Guard
from fedboost.client.policy import Policy
from fedboost.protocol import keys
from fedboost.protocol.privacy.masks import check_roster
from fedboost.runs.folder import RunFolder


@dataclass(frozen=True)
class Keyring:
    """The keys of all the simulated sites, from which a worker makes each one's guard."""

    pairs: dict[str, tuple[bytes, str]]  # each site's private and public key
    folder: Path | None  # for the ledgers

    def guard(self, name: str) -> Guard:
        key = load_ssh_private_key(self.pairs[name][0], None)
        peers = {other: pair[1] for other, pair in self.pairs.items()}
        ledger = self.folder / str(list(peers).index(name)) if self.folder else None
        return Guard(Policy(name, key, peers, ledger, simulated=True))  # type: ignore[arg-type]


@contextmanager
def keyring(names: Iterable[str], out: Path | None, remote: bool) -> Iterator[Keyring]:
    """Yield new keys for these sites, and a place for their ledgers.

    The ledgers are kept only while the run can be resumed. `remote` workers share no disk.
    """
    names = sorted(names)
    check_roster(len(names))
    pairs = {name: keys.site_key() for name in names}
    with tempfile.TemporaryDirectory(prefix="fedboost-") as scratch:
        run = RunFolder(out or Path(scratch))
        try:
            yield Keyring(pairs, None if remote else run.path / STORES)
        finally:
            if run.finished or not run.resumable:
                shutil.rmtree(run.path / STORES, ignore_errors=True)
