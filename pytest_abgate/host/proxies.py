"""The one rule for proxies, which every client of ours and every process that we start follows.

A call to this machine never goes through a proxy. Any other uses the proxy for its scheme, or else ALL_PROXY, unless
NO_PROXY lists its host. A proxy's address needs no scheme.
"""

import functools
import urllib.request
from urllib.parse import urlsplit

from pytest_abgate.errors import RunError

_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


def _configured(scheme: str) -> str | None:
    """The proxy that the environment sets for this scheme, as a full URL, or None."""
    proxies = urllib.request.getproxies()
    proxy = (proxies.get(scheme) or proxies.get("all") or "").strip()
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@functools.cache
def proxy_for(url: str) -> str | None:
    """The proxy through which to call this URL, or None to call it directly."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if host in (*_THIS_MACHINE, "0.0.0.0") or host.startswith("127.") or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = _configured(parts.scheme)
    if proxy and urlsplit(proxy).scheme not in ("http", "https"):
        raise RunError(
            f"the proxy for {host} speaks {urlsplit(proxy).scheme}, and we can use only an HTTP one. "
            f"Name such a proxy in {parts.scheme.upper()}_PROXY, or add that host to NO_PROXY."
        )
    return proxy


def proxy_variables() -> dict[str, str]:
    """The variables that make other programs follow the same rule. There are none where no proxy is set."""
    variables = {f"{scheme}_proxy": proxy for scheme in ("http", "https") if (proxy := _configured(scheme))}
    if variables:
        exempt = urllib.request.getproxies().get("no", "")
        hosts = dict.fromkeys(filter(None, (*exempt.split(","), *_THIS_MACHINE)))
        variables["no_proxy"] = "*" if exempt == "*" else ",".join(hosts)
    return variables | {name.upper(): value for name, value in variables.items()}
