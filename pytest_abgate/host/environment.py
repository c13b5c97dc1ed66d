"""The environment of a process that we start, and the rule for proxies. A key reaches only those that need it."""

import functools
import os
import re
import urllib.request
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from pytest_abgate.errors import RunError

_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


def inherited(withheld: Collection[str]) -> dict[str, str]:
    """Our own environment, without any API key, and with our rule for proxies."""
    return {
        name: value
        for name, value in (os.environ | proxy_variables()).items()
        if name not in withheld
        and not name.endswith("API_KEY")
        # This variable doubles vLLM's start-up CPU.
        and name != "PYTHONDONTWRITEBYTECODE"
    }


def expand(settings: Mapping[str, str]) -> dict[str, str]:
    """Fill in each `${NAME}` from our environment.

    That is how a leg hands a key to a server without writing it down.
    """

    def value_of(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise RunError(f"env needs ${{{found[1]}}}, which is not set. Export it.")
        return os.environ[found[1]]

    return {name: re.sub(r"\$\{(\w+)\}", value_of, value) for name, value in settings.items()}


def python_path(table: Mapping[str, str]) -> str:
    """The PYTHONPATH of a process that has these variables of its own."""
    return os.path.expandvars(table.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")))


def _configured(scheme: str) -> str | None:
    """The proxy that the environment sets for this scheme, as a full URL, or None."""
    proxies = urllib.request.getproxies()
    proxy = (proxies.get(scheme) or proxies.get("all") or "").strip()
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@functools.cache
def proxy_for(url: str) -> str | None:
    """The proxy through which to call this URL, or None to call it directly.

    A call to this machine never goes through a proxy. Any other uses the proxy for its scheme, or else ALL_PROXY,
    unless NO_PROXY lists its host. A proxy's address needs no scheme.
    """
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
