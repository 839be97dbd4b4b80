"""The part of `summary.json` on how the model does at sites that it never saw."""

from pydantic import BaseModel

from fedboost.runs.diagnosis import Interval


class SiteValidation(BaseModel):
    """All of one site's rows, under a model that was fitted without them."""

    name: str
    rows: int
    events: int | None = None
    figures: dict[str, Interval]


class PooledFigure(Interval):
    """A figure at a typical site, by random effects."""

    sites: int  # that have it
    spread: float  # between sites: of its log odds if it is a share, or its logarithm if a loss
    new_low: float | None = None  # the 95% prediction interval for a new site, from three sites on
    new_high: float | None = None


class Validation(BaseModel):
    groups: list[list[str]]  # the sites that were left out together
    figures: list[str]  # their keys
    pooled: dict[str, PooledFigure]
    sites: list[SiteValidation]  # the server of a secure run has them only in a simulation
    unused_columns: list[str] = []  # in a secure run: those that one site of a group alone has
    bytes_down: int = 0
    bytes_up: int = 0
