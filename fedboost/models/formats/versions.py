"""The versions of libraries that a skops model needs, and how they differ from those here."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from fedboost.base.errors import listing
from fedboost.base.log import log
from fedboost.models.archive import open_archive

# A model's own parts may be none of SciPy's, but scikit-learn's are built on those.
_ALWAYS = ("scikit-learn", "scipy", "numpy", "skops")


def versions_for(body: bytes, scikit_learn: str | None) -> dict[str, str]:
    """Return the installed version of each library that a skops file uses.

    `scikit_learn` is the version that the file itself records, if it does.
    """
    modules = re.findall(rb'"__module__": ?"(\w+)', open_archive(body).read("schema.json"))
    names = [*_ALWAYS, *sorted({module.decode() for module in modules} - {"sklearn"})]
    versions = {name: _installed(name) for name in names if _installed(name)}
    if scikit_learn:
        versions["scikit-learn"] = scikit_learn
    return versions


def same_minor(one: str, other: str) -> bool:
    return one.split(".")[:2] == other.split(".")[:2]


def mismatches(needs: Mapping[str, str]) -> str:
    """Describe each library that is here in another minor version. With none, return ""."""
    return " and ".join(
        f"was saved with {name} {saved} (this is {_installed(name) or 'without it'})"
        for name, saved in needs.items()
        if not same_minor(saved, _installed(name))
    )


def warn_of_mismatches(needs_by_predictor: Mapping[str, Mapping[str, str]]) -> None:
    """Log one warning for each mismatch, with the predictors that it concerns."""
    concerned = defaultdict(list)
    for name, needs in needs_by_predictor.items():
        if mismatch := mismatches(needs):
            concerned[mismatch].append(name)
    for mismatch, names in concerned.items():
        log.warning(
            "A skops model %s, so it may fail or predict otherwise. This concerns %s.",
            mismatch,
            listing(names),
        )


@cache
def _installed(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return ""
