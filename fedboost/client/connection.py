"""How a site reaches its server, and what to mend when it cannot."""

import ssl

import httpx

from fedboost.base.address import Address
from fedboost.base.errors import FedBoostError, gist
from fedboost.base.files import reading
from fedboost.client.config import NodeConfig
from fedboost.protocol import keys
from fedboost.protocol.flower_internals.wire import (
    CLOCK_AHEAD,
    CLOCK_BEHIND,
    HEARTBEAT_SECONDS,
    PROXY_STATUSES,
    Fleet,
    UploadLost,
)


def fleet_for(config: NodeConfig) -> Fleet:
    """Return a connection to the config's server. Nothing is sent yet."""
    if not config.server:
        raise FedBoostError("name the server, with `server` in the config or with --server")
    address = str(Address.parse(config.server))
    authority = key = None
    if not config.insecure:
        authority = keys.read_authority(config.keys / keys.AUTHORITY)
        key = keys.read_site_key(config.keys / keys.SITE_KEY)
    with reading("the proxy that the environment names", "proxy of a known kind"):
        return Fleet(address, authority, key)


def clock_fault(fleet: Fleet) -> str | None:
    """Return what is wrong with this host's clock, if it is too far from the server's."""
    lead = fleet.clock_lead or 0
    if -CLOCK_BEHIND + 1 < lead < CLOCK_AHEAD - 1:
        return None
    return (
        f"this host's clock is {abs(lead):,.0f} s {'ahead of' if lead > 0 else 'behind'} the "
        "server's, which refuses its signature; set both clocks by NTP"
    )


def explain(error: Exception, fleet: Fleet) -> str:
    """Return why the server was not reached, and what to check."""
    if isinstance(error, UploadLost):
        return f"{error}; the link must carry 250 kbit/s or more"
    if isinstance(error, httpx.HTTPStatusError):
        return _explain_status(error.response.status_code, fleet)
    if isinstance(error, httpx.ProxyError):
        return f"the proxy of HTTPS_PROXY refuses the connection ({gist(error)})"
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return (
            f"the server's certificate does not hold ({cause.verify_message}). Check `server`, "
            f"this host's clock and {keys.AUTHORITY}, and that no proxy opens the TLS"
        )
    if isinstance(cause, ssl.SSLError) and cause.reason == "WRONG_VERSION_NUMBER":
        return "what answers there does not speak TLS; check the port in `server`"
    return (
        f"the server does not answer ({gist(error) or type(error).__name__}); "
        "check `server`, the firewall and HTTPS_PROXY"
    )


def _explain_status(status: int, fleet: Fleet) -> str:
    if status in PROXY_STATUSES:
        return "the server's proxy answers, but its SuperLink is not running"
    if status not in (httpx.codes.UNAUTHORIZED, httpx.codes.PRECONDITION_FAILED):
        return f"the server answers with HTTP {status}; check that `server` names a SuperLink"
    if fault := clock_fault(fleet):
        return fault
    return (
        "the server refuses this site's key. Either it has not been added there, or it is in use: "
        f"a site that was killed counts as present for {2 * HEARTBEAT_SECONDS} s"
    )
