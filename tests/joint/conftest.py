from dataclasses import replace

import pytest

from fedboost.joint import settings


@pytest.fixture(autouse=True)
def short_forests(monkeypatch):
    pace_for = settings.pace_for
    monkeypatch.setattr(settings, "pace_for", lambda each: replace(pace_for(each), most_trees=25))
