import pytest

from fedboost.client import guard
from fedboost.protocol.privacy.ledger import PrivacyLedger


@pytest.fixture(autouse=True, scope="package")
def no_waiting_for_the_disk():
    """No test here cuts the power."""

    def ledger(folder, durable, may_create):
        return PrivacyLedger(folder, False, may_create)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guard, "PrivacyLedger", ledger)
        yield
