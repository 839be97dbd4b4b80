"""Where the sites reach a server."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from fedboost.base.errors import FedBoostError

PORT = 8443
_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            parts = urlsplit(f"//{text}")
            host, port = parts.hostname or "", parts.port
            if ":" in host:
                host = str(ipaddress.IPv6Address(host))
            sound = (":" in host and "%" not in host) or _HOST_NAME.fullmatch(host)
            if sound and parts.netloc == text and "@" not in text and port != 0:
                return cls(host, port or PORT)
        except ValueError:
            pass
        raise FedBoostError(f"--server: {text!r} is not HOST or HOST:PORT, as in example.org:8443")

    @property
    def local(self) -> bool:
        """Whether everything runs on one host."""
        return self.host in ("localhost", "127.0.0.1")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
