"""What a strategy is told by, and tells, the program that runs it."""

from collections.abc import Sequence

from fedboost.predictors.pool import Pool
from fedboost.strategies.inheritance import Earlier
from fedboost.strategies.roster import Roster
from fedboost.strategies.session import Session
from fedboost.strategies.setup import Setup


class Host:
    """This one asks for nothing and keeps nothing. The server's adds a run folder."""

    earlier: Earlier | None = None
    dropout: float = 0.0

    def former_clients(self) -> Sequence[str]:
        """The clients of the run that is being resumed."""
        return ()

    def former_setup(self, roster: Roster) -> tuple[Setup, Pool] | None:
        """The set-up and pool of the run that is being resumed, if they still hold."""
        return None

    def ready(self, session: Session) -> None:
        """Set-up is over. A resumed run's progress is restored here."""

    def round_done(self, session: Session) -> None:
        pass
