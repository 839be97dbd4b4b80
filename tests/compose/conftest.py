import pytest

from tests.compose import harness


@pytest.fixture(scope="session")
def docker_engine():
    if not harness.has_engine():
        pytest.skip("no Docker engine answers, so no container was run")


def pytest_configure(config):
    config.addinivalue_line("markers", "faults: slow cases that CI leaves out")
