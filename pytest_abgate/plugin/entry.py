"""What pytest loads at every start: options and fixtures. The rest is imported only when a leg is asked for."""

import re

import pytest

from pytest_abgate import hooks
from pytest_abgate.plugin.fixtures import abgate_summary, arm, baseline_arm, candidate_arm

__all__ = ["abgate_summary", "arm", "baseline_arm", "candidate_arm"]

NODE_ID = re.compile(r"(?P<file>.+?\.toml)::(?P<leg>[^:]+)(::(?P<rest>.*))?", re.IGNORECASE)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("abgate", "benchmarks as tests").addoption
    add("--leg", metavar="NAME", help="run this leg of legs.toml")
    add("--legs-file", metavar="FILE", help="the legs file (default: legs.toml, here or in the rootdir)")
    add("--leg-set", metavar="KEY=VALUE", action="append", default=[], help="override a key of the leg; repeatable")
    add("--leg-smoke", action="store_true", help="one domain, one trial, three tasks")
    add("--leg-scripted", action="store_true", help="real servers and parsers over scripted tokens: no GPU or key")
    add("--leg-from", metavar="RUN", help="put this run's recorded tokens through the leg's frontends, on a CPU")
    add("--leg-dir", metavar="DIR", help="the run's folder (default: abgate-runs/<leg>/<time>)")
    add("--leg-resume", action="store_true", help="finish the run in --leg-dir, or the latest one")
    add("--leg-shard", metavar="I/N", help="run one share of the tasks, counted from 1; `abgate report` joins them")
    add("--leg-gate", action="store_true", help="a regression or a change fails the verdict test")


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
        "leg_from",
        "leg_dir",
        "leg_resume",
        "leg_gate",
        "leg_shard",
    )
    if named or any(config.getoption(option) for option in options):
        from pytest_abgate.plugin.activate import activate

        activate(config, named)
