"""Says which of τ²'s checks cost an episode its reward, from the harness's own record."""

from collections.abc import Mapping
from typing import Any


def failed_checks(simulation: Mapping[str, Any]) -> tuple[str, ...]:
    """Describe each failed check in the task's reward basis. The harness also records checks that do not count."""
    info = simulation.get("reward_info") or {}
    if info.get("reward") == 1:
        return ()
    ending = simulation.get("termination_reason")
    if ending not in (None, "user_stop", "agent_stop"):
        return (f"the conversation ended with {ending}",)

    def unmet(checks: str, met: str) -> list[Mapping[str, Any]]:
        return [check for check in info.get(checks) or () if not check.get(met)]

    database = info.get("db_check") or {}
    failures = {
        "DB": ["the database differs from the expected one"] if database.get("db_match") is False else [],
        "ENV_ASSERTION": [f"{c['env_assertion']['func_name']} does not hold" for c in unmet("env_assertions", "met")],
        "ACTION": [f"{c['action']['name']} was not called as expected" for c in unmet("action_checks", "action_match")],
        "COMMUNICATE": [f'the user was not told "{c["info"]}"' for c in unmet("communicate_checks", "met")],
        "NL_ASSERTION": [f'the judge denies "{c["nl_assertion"]}"' for c in unmet("nl_assertions", "met")],
    }
    return tuple(f"{kind}: {each}" for kind in info.get("reward_basis") or failures for each in failures.get(kind, ()))
