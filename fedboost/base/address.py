"""The address at which the sites reach a server."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from fedboost.base.errors import FedBoostError

PORT = 8443
_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")


@dataclass(frozen=True)
class Address:
    """A server's host and port. An IPv6 host is held without its brackets."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Return the address that is written as HOST or HOST:PORT, with nothing else around it."""
        with suppress(ValueError):
            parts = urlsplit(f"//{text}")
            host = parts.hostname or ""
            if ":" in host:
                host = str(ipaddress.IPv6Address(host))
                is_host = "%" not in host  # a zone means nothing on another machine
            else:
                is_host = bool(_HOST_NAME.fullmatch(host))
            is_bare = parts.netloc == text and "@" not in text
            if is_host and is_bare and parts.port != 0:
                return cls(host, parts.port or PORT)
        raise FedBoostError(f"--server: {text!r} is not HOST or HOST:PORT, as in example.org:8443")

    @property
    def local(self) -> bool:
        """Whether everything runs on one host."""
        return self.host in ("localhost", "127.0.0.1")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
