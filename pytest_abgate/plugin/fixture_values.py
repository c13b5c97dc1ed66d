"""What stands behind the fixtures, in whichever process runs a user's test."""

import contextlib
import functools
import os
import ssl
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from pytest_abgate.errors import AbgateError
from pytest_abgate.host.proxies import proxy_for
from pytest_abgate.plugin.needs import needs_of
from pytest_abgate.records import Role
from pytest_abgate.report.text import one_line
from pytest_abgate.resolve.leg import ResolvedLeg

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


class Figures(dict[str, Any]):
    """A JSON object whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _figures(value: Any) -> Any:
    if isinstance(value, dict):
        return Figures({key: _figures(each) for key, each in value.items()})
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

    def __init__(self, access: RunAccess, resolved: ResolvedLeg) -> None:
        self._access = access
        self._roles = resolved.live_players
        self._sequential = resolved.leg.mode == "sequential"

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
        if not needs.conflict(sequential=self._sequential):
            with contextlib.suppress(AbgateError):  # The fixture reports it.
                for role in needs.arms:
                    self._access.ready_arm(role)
                if needs.summary:
                    self._access.figures()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if conflict := needs_of(item).conflict(sequential=self._sequential):
            pytest.fail(conflict, pytrace=False)
