"""Everything that reaches into the private parts of pytest-xdist 3. pyproject.toml has the matching upper bound."""

from typing import Any

import pytest


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def is_controller(config: pytest.Config) -> bool:
    """Whether this process hands tests out to workers."""
    return config.pluginmanager.has_plugin("dsession")


def worker_input(config_or_node: Any) -> dict[str, Any]:
    """The values that the controller hands to a worker as it starts, from either side."""
    values: dict[str, Any] = config_or_node.workerinput
    return values


def restore_queue_order(scheduler: Any) -> None:
    """Put the tests that are still to be handed out back into the order of collection."""
    if isinstance(pending := getattr(scheduler, "pending", None), list):
        pending.sort()
