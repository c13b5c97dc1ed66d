"""What a user's test needs of the leg, and what stands behind its fixtures, in whichever process runs it."""

import contextlib
import functools
import os
import ssl
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pytest

from pytest_abgate.errors import AbgateError, RunError
from pytest_abgate.host.environment import proxy_for
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plugin import fixtures
from pytest_abgate.plugin.internals import fixture_definitions
from pytest_abgate.records import ROLES, Role
from pytest_abgate.report.summarize import summarize
from pytest_abgate.report.text import one_line
from pytest_abgate.run.background import BackgroundRun, ReadyArm
from pytest_abgate.verdict.summary import Summary

if TYPE_CHECKING:
    import openai

    from pytest_abgate.run.background import ReadyArm


class RunAccess(Protocol):
    """The run, as a test sees it. Both methods wait for their answer, and may raise `AbgateError`."""

    def ready_arm(self, role: Role) -> "ReadyArm": ...

    def figures(self) -> dict[str, Any]: ...


class LiveArm:
    """An arm that is up, as the fixtures `baseline_arm`, `candidate_arm` and `arm` give it to a test."""

    def __init__(self, ready_arm: "ReadyArm") -> None:
        self.name = ready_arm.name
        self.base_url = ready_arm.base_url
        self.model = ready_arm.model
        self.gpus = ready_arm.gpus
        self._api_key_env = ready_arm.api_key_env

    @functools.cached_property
    def client(self) -> "openai.OpenAI":
        """An OpenAI client for this arm.

        It never retries, so a test sees what the arm did. It has the arm's own key, and never OPENAI_API_KEY.
        """
        import openai

        key = os.environ.get(self._api_key_env or "", "").strip() or "none"
        # httpx would take HTTP_PROXY even for a loopback address, and hand it the key.
        http = openai.DefaultHttpxClient(
            proxy=proxy_for(self.base_url), trust_env=False, verify=ssl.create_default_context()
        )
        return openai.OpenAI(base_url=self.base_url, api_key=key, max_retries=0, http_client=http)

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()

    def __repr__(self) -> str:
        return f"<arm {self.name} at {self.base_url}>"


class AttributeDict(dict[str, Any]):
    """A JSON object whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _figures(value: Any) -> Any:
    if isinstance(value, dict):
        return AttributeDict({key: _figures(each) for key, each in value.items()})
    return [_figures(each) for each in value] if isinstance(value, list) else value


@contextlib.contextmanager
def _failing_plainly() -> Generator[None, None, None]:
    """Turn an `AbgateError` into a test failure of one line, without a traceback."""
    try:
        yield
    except AbgateError as error:
        raise pytest.fail.Exception(one_line(str(error)), pytrace=False) from None


class FixtureValues:
    """A plugin that supplies the fixtures' values, and waits for them before a test's timeout starts."""

    def __init__(self, access: RunAccess, plan: LegPlan) -> None:
        self._access = access
        self._roles = plan.live_players
        self._plan = plan

    def arm(self, role: Role, request: pytest.FixtureRequest) -> LiveArm:
        if role not in self._roles:
            pytest.skip(f"this leg has no {role} that serves a model")
        with _failing_plainly():
            arm = LiveArm(self._access.ready_arm(role))
        request.addfinalizer(arm.close)
        return arm

    def summary(self) -> Any:
        with _failing_plainly():
            return _figures(self._access.figures())

    # Outside pytest-timeout's wrapper, which would charge the test for loading the weights.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        needs = needs_of(item)
        if not needs.conflict(self._plan):
            with contextlib.suppress(AbgateError):  # The fixture reports it.
                for role in needs.arms:
                    self._access.ready_arm(role)
                if needs.summary:
                    self._access.figures()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if conflict := needs_of(item).conflict(self._plan):
            pytest.fail(conflict, pytrace=False)


class FixtureNeeds(NamedTuple):
    """The arms that a test asks for, and whether it asks for the summary."""

    arms: tuple[Role, ...]
    summary: bool

    @property
    def rank(self) -> tuple[bool, bool]:
        """A sort key that orders tests so that none waits for a later one, even on a sequential leg."""
        return self.summary, "candidate" in self.arms

    def conflict(self, plan: LegPlan) -> str | None:
        """Say why the leg cannot meet these needs, or return None if it can."""
        if plan.suite.checks_engines and self.arms:
            return "this leg's arms only sample and score token ids, so a test cannot call them."
        if plan.leg.mode == "sequential" and "baseline" in self.arms and any(self.rank):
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


class LocalRunAccess:
    """The `RunAccess` of the process that owns the run."""

    def __init__(self) -> None:
        self.run: BackgroundRun | None = None
        self._summary: Summary | None = None
        self._summary_lock = threading.Lock()

    def _started(self) -> BackgroundRun:
        if self.run is None:
            raise RunError("the leg is not running. Name its fixtures among the test's arguments.")
        return self.run

    def ready_arm(self, role: Role) -> ReadyArm:
        return self._started().ready_arm(role)

    def summary(self) -> Summary:
        """Wait until the results are final, and return their summary, which is computed once."""
        run = self._started()
        run.wait_until_settled()
        with self._summary_lock:
            self._summary = self._summary or summarize(run.results)
            return self._summary

    def figures(self) -> dict[str, Any]:
        if not self._started().results.manifest.pairs:
            raise RunError("abgate_summary has no figures, since no pair was selected. Widen -k.")
        return self.summary().model_dump(mode="json")
