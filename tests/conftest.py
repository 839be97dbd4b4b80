import os

import pytest
from hypothesis import settings

from fedboost.offline import stay_offline

os.environ.setdefault("OMP_NUM_THREADS", "1")
stay_offline()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def scratch_cache(tmp_path_factory):
    """Sites without a store of their own keep one in the user's cache folder."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
