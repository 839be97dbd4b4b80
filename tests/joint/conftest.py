from dataclasses import replace

import pytest

from fedboost.models.joint import settings


@pytest.fixture(autouse=True, scope="module")
def short_forests():
    pace_for = settings.pace_for
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings, "pace_for", lambda each: replace(pace_for(each), most_trees=25))
        yield
