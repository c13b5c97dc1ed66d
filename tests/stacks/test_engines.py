"""A new engine is one class and one registration."""

import pytest

from pytest_abgate import InputError, Launch, Step, local_url
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.stacks.engine import Engine, EngineArm
from pytest_abgate.stacks.engines import ENGINES, engine_of
from tests.support.setups import steps


class Tiny(Engine[EngineArm]):
    name = package = "tiny"
    keys = EngineArm

    def launch(self, arm, place):
        port = place.new_port()
        return Launch(local_url(port), (Step("tiny", ("tiny", place.source, port), port, package=self.package),))


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setitem(ENGINES, "tiny", Tiny())

    def load(candidate):
        leg = f'[[leg]]\nname = "m"\nmodel = "org/m"\nbaseline = {{ kind = "tiny" }}\ncandidate = {{ {candidate} }}\n'
        (tmp_path / "legs.toml").write_text(leg)
        return LegPlan.load(LegRequest(tmp_path / "legs.toml", "m"))

    return load


def test_it_is_a_kind_and_can_stand_behind_a_command(plan):
    loaded = plan('kind = "command", engine = "tiny", command = "proxy {engine_url} {port}"')
    (alone,), (behind, proxy) = steps(loaded, "baseline"), steps(loaded, "candidate")

    assert alone.argv[:2] == behind.argv[:2] == ("tiny", "org/m")
    assert proxy.argv[1] == local_url(behind.port)
    assert (engine_of(behind), engine_of(proxy)) == (ENGINES["tiny"], None)


def test_a_gateway_that_needs_more_of_it_is_refused(plan):
    with pytest.raises(InputError, match="tiny has no gRPC worker"):
        steps(plan('kind = "smg", engine = "tiny"'), "candidate")


def test_an_unknown_engine_is_refused_with_the_known_ones(plan):
    with pytest.raises(InputError, match=r"candidate\.engine must be one of: vllm, sglang, tiny"):
        plan('kind = "smg", engine = "huge"')
