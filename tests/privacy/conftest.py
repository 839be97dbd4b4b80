import pytest

from fedboost.client import guard
from fedboost.protocol.privacy.ledger import SiteLedger


@pytest.fixture(autouse=True, scope="package")
def no_waiting_for_the_disk():
    """No test here cuts the power."""

    def ledger(folder, durable, may_create):
        return SiteLedger(folder, False, may_create)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guard, "SiteLedger", ledger)
        yield
