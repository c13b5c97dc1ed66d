"""What pytest loads at every start: options and fixtures. The rest is imported only when a leg is asked for."""

import re
from typing import Any

import pytest

from pytest_abgate import hooks

PLUGIN_NAME = "abgate-leg"
NODE_ID = re.compile(r"(?P<file>.+?\.toml)::(?P<leg>[^:]+)(::(?P<rest>.*))?", re.IGNORECASE)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("abgate", "benchmarks as tests").addoption
    add("--leg", metavar="NAME", help="run this leg of legs.toml")
    add("--legs-file", metavar="FILE", help="the legs file (default: legs.toml, here or in the rootdir)")
    add("--leg-set", metavar="KEY=VALUE", action="append", default=[], help="override a key of the leg; repeatable")
    add("--leg-smoke", action="store_true", help="retail, one trial, three tasks")
    add("--leg-scripted", action="store_true", help="real servers and parsers over scripted tokens: no GPU or key")
    add("--leg-dir", metavar="DIR", help="the run's folder (default: abgate-runs/<leg>/<time>)")
    add("--leg-resume", action="store_true", help="finish the run in --leg-dir, or the latest one")
    add("--leg-shard", metavar="I/N", help="run one share of the tasks, counted from 1; `abgate report` joins them")
    add("--leg-gate", action="store_true", help="a regression fails the verdict test")


# Before the junit and HTML plugins, which look at their options only once.
@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    named = [found for argument in config.args if (found := NODE_ID.fullmatch(argument))]
    options = (
        "leg",
        "legs_file",
        "leg_set",
        "leg_smoke",
        "leg_scripted",
        "leg_dir",
        "leg_resume",
        "leg_gate",
        "leg_shard",
    )
    if named or any(config.getoption(option) for option in options):
        from pytest_abgate.plugin.activate import activate

        activate(config, named)


def _leg(request: pytest.FixtureRequest) -> Any:
    plugin = request.config.pluginmanager.get_plugin(PLUGIN_NAME)
    if plugin is None:
        pytest.skip("needs a leg: run pytest --leg NAME")
    return plugin


@pytest.fixture(scope="session")
def baseline_arm(request: pytest.FixtureRequest) -> Any:
    """The leg's baseline, started: `name`, `base_url`, `model`, `gpus` and `client`, an `openai.OpenAI`."""
    return _leg(request).arm("baseline", request)


@pytest.fixture(scope="session")
def candidate_arm(request: pytest.FixtureRequest) -> Any:
    """The leg's candidate, started, with the attributes of `baseline_arm`."""
    return _leg(request).arm("candidate", request)


@pytest.fixture(scope="session", params=["baseline", "candidate"])
def arm(request: pytest.FixtureRequest) -> Any:
    """Each arm in turn, with the attributes of `baseline_arm`."""
    return _leg(request).arm(request.param, request)


@pytest.fixture(scope="session")
def abgate_summary(request: pytest.FixtureRequest) -> Any:
    """The finished figures: summary.json, readable by key or by attribute."""
    return _leg(request).summary()
