"""The fixtures. pytest loads them at every start, so they only hand over to the plugin that a leg registers."""

from typing import Any

import pytest

PLUGIN_NAME = "abgate-leg"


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
