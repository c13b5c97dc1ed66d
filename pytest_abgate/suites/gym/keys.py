"""The keys that the gym suite adds to a leg."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, JsonValue, model_validator

from pytest_abgate.errors import refuse_misspelt
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import ROLES, Role
from pytest_abgate.store.secrets import written_key


class GymLeg(Leg):
    """A leg with the keys of the gym suite."""

    only_locate = ("data", "agents", "gym_root")
    domains: v.Words = ("mcqa",)
    data: dict[str, v.Location] = {}
    agents: dict[str, dict[Role, v.Origin]] = {}
    gym_root: v.Location = Field(".", validate_default=True)
    gym_config: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _by_domain(cls, table: dict[str, Any]) -> dict[str, Any]:
        """File `data` and `agents` under the domain, where a leg with one domain has not named it again."""
        domains = v.commas(table.get("domains", cls.model_fields["domains"].default))
        if not isinstance(domains, list | tuple) or len(domains) != 1:
            return table
        data, agents = table.get("data"), table.get("agents")
        short = {
            "data": isinstance(data, str | Path),
            "agents": isinstance(agents, dict) and agents.keys() & set(ROLES),
        }
        return table | {key: {str(domains[0]).strip(): table[key]} for key, is_short in short.items() if is_short}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if place := written_key(self.gym_config):
            raise ValueError(f'gym_config.{place} holds a key. Write "${{oc.env:NAME}}", and pass NAME in harness_env')
        refuse_misspelt("data", self.data, self.domains)
        if not self.agents:
            return self
        for domain in self.domains:
            for role, arm in self.arms.items():
                if role not in self.agents.get(domain, {}):
                    raise ValueError(f"agents.{domain}.{role} is missing. Give each arm's agent its URL")
                if not getattr(arm, "url", None):
                    raise ValueError(f"with agents, your Gym calls the {role} by itself, so that arm needs a url")
        return self
