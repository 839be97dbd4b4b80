"""The times that `--at` asks a model of survival about."""

from collections.abc import Sequence

from fedboost.base.errors import FedBoostError
from fedboost.data.tables.numbers import readings
from fedboost.models.ensemble import Ensemble, EnsembleSurvival


def times_asked(model: Ensemble, written: Sequence[str]) -> dict[str, float]:
    """Return each time by how it was written. For another kind of model, there are none."""
    if not isinstance(model, EnsembleSurvival):
        if written:
            raise FedBoostError(f"--at is for a model of survival, not of {model.schema.task}")
        return {}
    times = {}
    for text in map(str.strip, written):
        found = readings(text)
        if "," in text or not found:
            raise FedBoostError(
                f"--at: {text!r} is not one time such as 365 or 0.5; repeat --at for each time"
            )
        times[text] = found["."]
    model.checked_times(list(times.values()))
    landmark = model.life_table.landmark_time
    return times or {f"{landmark:g}": landmark}
