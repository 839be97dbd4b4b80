"""The versions of libraries that a skops model needs, and how they differ from those here."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from fedboost.base.errors import listing
from fedboost.base.log import log
from fedboost.models.archive import open_archive

# Its own parts may be none of SciPy's, but scikit-learn's are built on those.
_ALWAYS = ("scikit-learn", "scipy", "numpy", "skops")


def versions_for(body: bytes, scikit_learn: str | None) -> dict[str, str]:
    modules = re.findall(rb'"__module__": ?"(\w+)', open_archive(body).read("schema.json"))
    names = [*_ALWAYS, *sorted({module.decode() for module in modules} - {"sklearn"})]
    found = {name: here for name in names if (here := _installed(name))}
    return found | ({"scikit-learn": scikit_learn} if scikit_learn else {})


def mismatches(needs: Mapping[str, str]) -> str:
    """Words on each library that is here in another minor version, or nothing."""
    return " and ".join(
        f"was saved with {name} {saved} (this is {_installed(name) or 'without it'})"
        for name, saved in needs.items()
        if saved.split(".")[:2] != _installed(name).split(".")[:2]
    )


def warn_of_mismatches(needs: Mapping[str, Mapping[str, str]]) -> None:
    """`needs` is by predictor."""
    names: dict[str, list[str]] = {}
    for name, versions in needs.items():
        names.setdefault(mismatches(versions), []).append(name)
    for mismatch in filter(None, names):
        log.warning(
            "A skops model %s, so it may fail or predict otherwise. This concerns %s.",
            mismatch,
            listing(names[mismatch]),
        )


@cache
def _installed(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return ""
