"""Base images for a machine that can pull none, made from Debian's and conda-forge's packages.

Each holds what the deployment uses of the public image that it stands in for. The one for Python
also holds the wheels, gathered outside, so that the real Dockerfile builds without a registry.
"""

import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from fedboost.server.deploy.context import pins

SYSTEM = ["base-files", "base-passwd", "bash", "coreutils", "dash", "libc-bin", "sed", "util-linux"]
PYTHON = ["libgomp1", "libstdc++6", "python-is-python3", "python3-pip", "tzdata"]
PIP = {
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": "/wheels",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}


def python_image(extras=()):
    wanted = [pin for pin in pins(extras) if not pin.startswith("ray==")]
    return _image("python", PYTHON, PIP, _gather_wheels, wanted)


def proxy_image():
    return _image("proxy", [], {}, _gather_nginx, ["nginx>=1.28"])


def _image(name, packages, variables, furnish, wanted):
    """Kept between runs, under a tag that changes with the recipe."""
    digest = hashlib.sha256(repr([SYSTEM, packages, variables, wanted]).encode()).hexdigest()
    tag = f"fedboost-standin-{name}:{digest[:12]}"
    if subprocess.run(["docker", "inspect", tag], capture_output=True).returncode == 0:
        return tag
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "root.tar")
        _bootstrap(archive, [*SYSTEM, *packages])
        furnish(archive, wanted)
        variables = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", **variables}
        changes = [f"--change=ENV {key}={value}" for key, value in variables.items()]
        subprocess.run(["docker", "import", *changes, archive, tag], check=True)
    return tag


def _bootstrap(archive, packages):
    """Unpack this machine's release of Debian, from this machine's own sources."""
    if not shutil.which("mmdebstrap"):
        raise RuntimeError("the stand-in images need Debian's mmdebstrap; install it with apt-get")
    release = Path("/etc/os-release").read_text().partition("VERSION_CODENAME=")[2].split()[0]
    places = ["/etc/apt/sources.list.d/debian.sources", "/etc/apt/sources.list"]
    sources = next(place for place in places if Path(place).exists())
    options = ["--quiet", "--variant=extract", f"--include={','.join(packages)}"]
    subprocess.run(["mmdebstrap", *options, release, archive, sources], check=True)
    accounts = {"passwd": "root:x:0:0::/root:/bin/sh\n", "group": "root:x:0:\n"}
    with tarfile.open(archive, "a") as tar:
        for name, line in accounts.items():
            (archive.parent / name).write_text(line)
            tar.add(archive.parent / name, f"etc/{name}")


def _gather_wheels(archive, wanted):
    wheels = archive.parent / "wheels"
    download = [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", wheels]
    subprocess.run([*download, "hatchling"], check=True)
    subprocess.run([*download, "--no-deps", *wanted], check=True)
    with tarfile.open(archive, "a") as tar:
        tar.add(wheels, "wheels")


def _gather_nginx(archive, wanted):
    """Debian's is too old to keep its connections to a server whose address may change."""
    if not shutil.which("micromamba"):
        raise RuntimeError("the proxy's stand-in image needs micromamba, to fetch nginx")
    prefix = archive.parent / "nginx"
    create = ["micromamba", "create", "--quiet", "--yes", "--channel=conda-forge"]
    subprocess.run([*create, "--prefix", prefix, *wanted], check=True)
    with tarfile.open(archive, "a") as tar:
        tar.add(prefix / "sbin/nginx", "usr/local/bin/nginx")
        tar.add(prefix / "lib", "usr/local/lib")
