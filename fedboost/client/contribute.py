"""A client's gift to the pool: models fitted on its rows, and any that it already has."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fedboost.client.site import Site
from fedboost.errors import FedBoostError
from fedboost.predictors.formats import pack
from fedboost.predictors.guards import drop_thin_trees, refuse_if_revealing
from fedboost.predictors.packed import Origin, Packed
from fedboost.predictors.pool import Pool
from fedboost.protocol import Fields, framed_size


def contribute(site: Site, fit: bool, first: int, own_models: Path | None, limit: float) -> Fields:
    """Offer models from the `first` on. If `limit` cuts the reply short, `next` says where."""
    makers: dict[str, Callable[[], Packed]] = {}
    if own_models is not None:
        makers |= {name: partial(_adopt, site, own) for name, own in Pool.load(own_models).items()}
    if fit:
        makers |= {name: partial(_fit, site, name) for name in site.recipes}
    reply: Fields = {"names": [], "predictors": [], "failures": [], "next": 0}
    for place, (name, make) in list(enumerate(makers.items()))[first:]:
        try:
            payload = make().payload
        except Exception as error:  # the site's other models may still be of use
            reply["failures"].append(f"{name}: {error}"[:300])
            continue
        fuller = reply | {"names": [*reply["names"], name]}
        fuller["predictors"] = [*reply["predictors"], payload]
        if framed_size(fuller) <= limit:
            reply = fuller
        elif reply["names"]:
            reply["next"] = place
            break
        else:
            return {"too-large": name, "size": len(payload)}
    return {key: value for key, value in reply.items() if value != []}


def _fit(site: Site, recipe: str) -> Packed:
    batch = site.fitting_batch()
    fitted = site.recipes[recipe](batch)
    drop_thin_trees(fitted.model)
    refuse_if_revealing(fitted.model, fitted.rows, batch.y)
    origin = Origin(
        site=site.name,
        recipe=recipe,
        rows=fitted.rows or int(batch.counts.sum()),
        digest=site.training.digest,
        cross_fitted=site.plan.cross_fit,
    )
    if origin.cross_fitted and len(set(site.training.folds(site.plan.seed).tolist())) == 1:
        raise FedBoostError("the site has too few rows to cross-fit")
    return pack(fitted.model, features=fitted.features, origin=origin)


def _adopt(site: Site, packed: Packed) -> Packed:
    if packed.header.format != "onnx":  # which cannot be inspected
        refuse_if_revealing(packed.model)
    header = packed.header.model_copy(update={"origin": Origin(site=site.name)})
    return Packed.of(header, packed.body)
