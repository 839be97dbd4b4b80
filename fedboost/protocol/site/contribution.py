"""A client's gift to the pool: models fitted on its rows, and any that it already has."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fedboost.base.errors import FedBoostError
from fedboost.models.guards import drop_thin_trees, refuse_if_revealing
from fedboost.models.packed import Origin, Packed
from fedboost.models.pool import Pool
from fedboost.protocol.site.rows import SiteRows


def offers(site: SiteRows, fit: bool, own_models: Path | None) -> dict[str, Callable[[], Packed]]:
    """Return, by name, what makes each model. One is fitted only when it is called for."""
    makers: dict[str, Callable[[], Packed]] = {}
    if own_models is not None:
        makers |= {name: partial(_adopt, site, own) for name, own in Pool.load(own_models).items()}
    if fit:
        makers |= {name: partial(_fit, site, name) for name in site.recipes}
    return makers


def _fit(site: SiteRows, recipe: str) -> Packed:
    batch = site.fitting_batch()
    fitted = site.recipes[recipe](batch)
    drop_thin_trees(fitted.model)
    refuse_if_revealing(fitted.model, fitted.rows, batch.y)
    origin = Origin(
        site=site.name,
        recipe=recipe,
        rows=fitted.rows or (int(batch.counts.sum()) if batch.y is None else len(batch)),
        digest=site.training.digest,
        cross_fitted=site.plan.cross_fit,
    )
    if origin.cross_fitted and len(set(site.training.folds(site.plan.seed).tolist())) == 1:
        raise FedBoostError("the site has too few rows to cross-fit")
    return fitted.packed(origin)


def _adopt(site: SiteRows, packed: Packed) -> Packed:
    if packed.header.origin and packed.header.origin.at_home:
        raise FedBoostError("it was made for a site's own use, under no guard, so it may not leave")
    if packed.format.can_be_inspected:
        refuse_if_revealing(packed.model)
    header = packed.header.model_copy(update={"origin": Origin(site=site.name)})
    return Packed.of(header, packed.body)
