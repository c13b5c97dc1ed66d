"""One rule for proxies, in every client of ours."""

import asyncio
import os

import pytest

from pytest_abgate.errors import RunError
from pytest_abgate.host.environment import inherited, proxy_for
from pytest_abgate.plugin.fixture_values import LiveArm
from pytest_abgate.run.background import ReadyArm
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.tap.client import Client


@pytest.fixture
def variables(monkeypatch):
    def set_only(**values):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in values.items():
            monkeypatch.setenv(name, value)
        proxy_for.cache_clear()

    yield set_only
    proxy_for.cache_clear()


@pytest.mark.parametrize(
    ("given", "url", "proxy"),
    [
        ({"HTTPS_PROXY": "proxy:3128"}, "https://api.example/v1", "http://proxy:3128"),
        ({"ALL_PROXY": "http://all:1"}, "https://api.example/v1", "http://all:1"),
        ({"ALL_PROXY": "http://all:1", "http_proxy": "http://one:2"}, "http://api.example/v1", "http://one:2"),
        ({"ALL_PROXY": "http://all:1", "NO_PROXY": "other, .example"}, "https://api.example:8443/v1", None),
        ({"HTTP_PROXY": "http://one:2"}, "http://127.0.0.1:8000/v1", None),
        ({"ALL_PROXY": "socks5://all:1"}, "http://localhost:8000/v1", None),
    ],
)
def test_the_proxy_for_a_url(variables, given, url, proxy):
    variables(**given)

    assert proxy_for(url) == proxy


def test_a_socks_proxy_is_refused_rather_than_passed_by(variables):
    variables(ALL_PROXY="socks5://me:secret@all:1")

    with pytest.raises(RunError, match="speaks socks5") as raised:
        proxy_for("https://api.example/v1")
    assert "secret" not in str(raised.value)


def test_the_processes_that_we_start_get_the_same_rule(variables):
    variables(ALL_PROXY="all:1", NO_PROXY="inside")
    environment = inherited(())

    assert environment["https_proxy"] == environment["HTTP_PROXY"] == "http://all:1"
    assert environment["no_proxy"] == environment["NO_PROXY"] == "inside,127.0.0.1,localhost,::1"


def test_the_tap_goes_through_a_proxy_that_has_no_scheme(variables, hub):
    async def fetch():
        client = Client(Secrets())
        try:
            return await client.page("http://model.invalid/a/b/resolve/main/config.json")
        finally:
            await client.close()

    variables(ALL_PROXY=hub.url.removeprefix("http://"))

    assert asyncio.run(fetch()) == "{}"


def test_an_arm_s_client_never_takes_its_key_to_the_proxy(variables, hub, site):
    variables(HTTP_PROXY=hub.url)
    arm = LiveArm(ReadyArm("a", f"{site.candidate.serve()}/v1", "m", [], None))
    arm.client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
    arm.close()

    assert len(site.candidate.requests) == 1
