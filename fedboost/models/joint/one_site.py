"""The joint fit with one site. Its models keep the least counts of persons, so they may leave."""

from fedboost.core.families import Family
from fedboost.models.joint.fitting import Fitting
from fedboost.models.joint.model import Model
from fedboost.models.joint.participant import FoldedRows, Participant


def fitted_alone(rows: FoldedRows, family: Family, seed: int) -> dict[str, Model]:
    """Return the models of `Fitting.result`."""
    fitting = Fitting.start(
        rows.categorical,
        family.labels,
        seed,
        unit=None if rows.counts is None else float(rows.counts.mean()),
        task=family.task,
        life_table=family.life_table,
    )
    site = Participant(rows)
    while not fitting.finished:
        sums = site.answer(fitting.question())
        assert sums is not None
        fitting.update(sums)
    return fitting.result()
