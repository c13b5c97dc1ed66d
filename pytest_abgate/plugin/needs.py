"""What a user's test needs of the leg, which decides when it can run."""

from typing import NamedTuple

import pytest

from pytest_abgate.plugin import fixtures
from pytest_abgate.plugin.pytest_internals import fixture_definitions
from pytest_abgate.records import ROLES, Role


class FixtureNeeds(NamedTuple):
    """The arms that a test asks for, and whether it asks for the summary."""

    arms: tuple[Role, ...]
    summary: bool

    @property
    def rank(self) -> tuple[bool, bool]:
        """A sort key that orders tests so that none waits for a later one, even on a sequential leg."""
        return self.summary, "candidate" in self.arms

    def conflict(self, *, sequential: bool) -> str | None:
        """Say why the leg cannot meet these needs, or return None if it can."""
        if sequential and "baseline" in self.arms and any(self.rank):
            later = "the summary" if self.summary else "the candidate"
            return f"this leg is sequential, so the baseline is gone before {later} is there. Split the test in two."
        return None


def needs_of(item: pytest.Item) -> FixtureNeeds:
    names = _our_fixtures(item)
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    # A test that looks a fixture up with getfixturevalue usually has its name as a parameter.
    names |= {value for value in parameters.values() if isinstance(value, str) and value.endswith("_arm")}
    arms = [role for role in ROLES if f"{role}_arm" in names or ("arm" in names and parameters.get("arm") == role)]
    return FixtureNeeds(tuple(arms), "abgate_summary" in names)


def _our_fixtures(item: pytest.Item) -> set[str]:
    """Return the names of our fixtures that a test uses, leaving out a user's own fixtures of the same name."""
    return {
        name
        for name, definition in fixture_definitions(item).items()
        if definition.func.__module__ == fixtures.__name__ or name in definition.argnames
    }
