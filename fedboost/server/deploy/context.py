"""The build context of a deployment's image: this very fedboost, with this host's versions.

fedboost is copied from wherever it is installed, so every side runs the code that wrote the
deployment, and no registry need hold it.
"""

import hashlib
from collections.abc import Collection, Iterable
from importlib import metadata
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PACKAGE = Path(__file__).parents[2]
EXTRA = "onnx"
_LEFT_OUT = ("__pycache__", "deploy/demo")


def build_context(needed: Collection[str] = ()) -> dict[str, bytes]:
    """Return the files, by path. Most extras are large, so an image has only the `needed`."""
    files = {
        "Dockerfile": (PACKAGE / "server/deploy/image/Dockerfile").read_bytes(),
        "pyproject.toml": _manifest(needed).encode(),
        "constraints.txt": "".join(f"{pin}\n" for pin in pins(needed)).encode(),
    }
    for path in sorted(PACKAGE.rglob("*")):
        name = path.relative_to(PACKAGE.parent).as_posix()
        if path.is_file() and not any(f"/{part}/" in name for part in _LEFT_OUT):
            files[name] = path.read_bytes()
            if path.suffix == ".sh":  # it may have come through a Windows checkout
                files[name] = files[name].replace(b"\r\n", b"\n")
    return files


def image_name(context: dict[str, bytes]) -> str:
    """Return a name that folders on one host share if, and only if, they have the same context."""
    return f"fedboost-deployment:{hashlib.sha256(repr(context).encode()).hexdigest()[:12]}"


def pins(extras: Iterable[str] = ()) -> list[str]:
    """Return the installed version of all that fedboost needs, directly or not."""
    found: dict[str, str] = {}
    seen: set[str] = set()
    waiting = _requirements("fedboost", [EXTRA, *extras])
    while waiting:
        needed = waiting.pop()
        if str(needed) in seen:
            continue
        seen.add(str(needed))
        try:
            found[canonicalize_name(needed.name)] = Version(metadata.version(needed.name)).public
        except metadata.PackageNotFoundError:  # an extra that this host does without
            continue
        waiting += _requirements(needed.name, needed.extras)
    return [f"{name}=={version}" for name, version in sorted(found.items())]


def _requirements(package: str, extras: Iterable[str] = ()) -> list[Requirement]:
    cases = [{"extra": extra} for extra in ("", *extras)]
    listed = map(Requirement, metadata.requires(package) or ())
    return [each for each in listed if not each.marker or any(map(each.marker.evaluate, cases))]


def _manifest(needed: Iterable[str]) -> str:
    installed = metadata.distribution("fedboost")
    always = _requirements("fedboost", needed)
    optional = [each for each in _requirements("fedboost", [EXTRA]) if each not in always]
    project = {
        "name": "fedboost",
        "version": installed.version,
        "requires-python": installed.metadata["Requires-Python"],
        "dependencies": [str(each).partition("; extra")[0] for each in always],
        "optional-dependencies": {EXTRA: [f"{each.name}{each.specifier}" for each in optional]},
        "scripts": {script.name: script.value for script in installed.entry_points},
    }
    backend = {"requires": ["hatchling>=1.27"], "build-backend": "hatchling.build"}
    # A deployment may lie in a repository whose .gitignore would hide these files from the build.
    tool = {"hatch": {"build": {"ignore-vcs": True}}}
    return tomli_w.dumps({"build-system": backend, "project": project, "tool": tool})
