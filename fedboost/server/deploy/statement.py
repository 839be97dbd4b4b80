"""The privacy statement that a deployment's folders hold from the start."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from fedboost.base.config import Experiment
from fedboost.base.files import replacing
from fedboost.base.ownership import Mark, refuse_foreign
from fedboost.base.run_files import STATEMENT
from fedboost.data.rows import wants_symbols, wants_text
from fedboost.models.joint.limits import FEWEST_ROWS
from fedboost.runs.report.privacy import as_text, open_statement, secure_statement
from fedboost.runs.summary import Disclosure, Privacy
from fedboost.server.choice import contributes


def disclosure_of(
    experiment: Experiment, sites: Collection[str], stock: Collection[str] = ()
) -> Disclosure:
    """Return what leaves the sites in a run without secure sums. `stock` names stock nodes."""
    form: Any = "symbols" if wants_symbols(experiment) else "table"
    return Disclosure(
        sites=list(sites),
        simulated=False,
        form="text" if wants_text(experiment) else form,
        joint=experiment.mode.joint,
        models=contributes(experiment),
        domains=experiment.domain is not None,
        times=experiment.event is not None,
        validated=experiment.validate is not None,
        stock=sorted(stock),
    )


def write_statements(
    server: Path, experiment: Experiment, sites: Collection[str], own_keys: bool
) -> None:
    """Write the statement in the server's folder, and in each site's folder beside it."""
    folders = sorted(path.parent for path in server.resolve().parent.glob("sites/*/node.toml"))
    if experiment.mode.only_sums:
        paragraphs = secure_statement(_privacy_of(experiment, sites), experiment.mode.joint)
    else:
        stock = [folder.name for folder in folders if _is_stock(folder)]
        paragraphs = open_statement(disclosure_of(experiment, sites, stock))
    if terms := experiment.mode.client_terms:
        paragraphs = {
            "Sites": paragraphs["Sites"],
            "Protection": (
                f"The server is to hide whole sites in all that the run writes, at ε = "
                f"{terms.epsilon:g}, and the run will have a statement of its own on that. A site "
                "cannot check it, and has no protection from the server, which may ask for all "
                "that follows."
            ),
        } | {head: text for head, text in paragraphs.items() if head != "Protection"}
    paragraphs["Keys"] = (
        "Each site makes its own key."
        if own_keys
        else "Whoever wrote this deployment made the sites' keys, and so has seen them."
    )
    paths = [folder / STATEMENT for folder in (server, *folders)]
    refuse_foreign(paths, Mark.STATEMENT)
    for path in paths:
        with replacing(path) as scratch:
            scratch.write_text(as_text(paragraphs), encoding="utf-8")
            scratch.chmod(0o644)


def _privacy_of(experiment: Experiment, sites: Collection[str]) -> Privacy:
    """Return the protection that a secure experiment will have."""
    found = Privacy(
        sites=list(sites),
        simulated=False,
        declared=experiment.schema is not None,
        domains=experiment.strategy == "aflboost" or experiment.domain is not None,
        times=experiment.event is not None,
        validated=experiment.validate is not None,
        fewest_persons=FEWEST_ROWS,
    )
    terms = experiment.mode.terms
    return found.model_copy(update=terms.model_dump()) if terms else found


def _is_stock(folder: Path) -> bool:
    """Return whether a site's folder starts Flower's own node, and not `fedboost site`."""
    compose = folder / "docker-compose.yml"
    return compose.exists() and "flower-supernode" in compose.read_text(encoding="utf-8")
