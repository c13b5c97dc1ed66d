"""A matrix's cells."""

import pytest

from pytest_abgate.errors import InputError
from pytest_abgate.legs.file import read_legs
from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest

LEG = """
[runners.big]
tp = 8
[[leg]]
name = "m"
model = "org/A"
baseline = { kind = "sglang" }
candidate = { kind = "smg", engine = "sglang" }
"""


@pytest.fixture
def file(tmp_path):
    def write(more):
        (tmp_path / "legs.toml").write_text(LEG + more)
        return tmp_path / "legs.toml"

    return write


def test_products_entries_and_exclusions_become_ordinary_legs(file):
    path = file(
        """
        [leg.matrix]
        tp = [2, 4]
        "candidate.tool_parser" = ["qwen", "json"]
        exclude = [{ tp = 2, candidate.tool_parser = "json" }]
        include = [{ tp = 4, ep = 4, dp_attention = true }, { name = "b", runner = "big", model = "org/B" }]
        """
    )
    legs = {name: LegPlan.load(LegRequest(path, name)).leg for name in read_legs(path, "").named(["m"])}

    assert list(legs) == ["m-tp2-qwen", "m-tp4-qwen", "m-tp4-json", "m-tp4-ep4-dp_attention", "m-b"]
    assert (legs["m-tp4-json"].candidate.tool_parser, legs["m-tp4-json"].baseline.tp) == ("json", 4)
    assert [(arm.ep, arm.gpus_needed) for arm in legs["m-tp4-ep4-dp_attention"].arms.values()] == [(4, 4)] * 2
    assert (legs["m-b"].candidate.tp, legs["m-b"].baseline.model) == (8, "org/B")
    with pytest.raises(InputError, match="Run it with `abgate sweep m`"):
        LegPlan.load(LegRequest(path, "m"))


@pytest.mark.parametrize(
    ("more", "name", "complaint"),
    [
        ("matrix = { tp = [] }", "m", "matrix.tp is empty"),
        ("matrix = 3", "m", "must be a table of lists"),
        ("matrix = { tp = [2, 2] }", "m", 'two cells or legs are named "m-tp2"'),
        ("matrix = { tp = [2], exclude = [{ pt = 2 }] }", "m", "which is no axis"),
        ("matrix = { concurency = [2] }", "m-concurency2", 'Did you mean "concurrency"'),
        ("tp = 4\nep = 3", "m", "ep = 3, which does not divide tp = 4"),
        ("tp = 3\nnodes = 2", "m", "2 nodes cannot share"),
        ("min_score = { retial = 0.5 }", "m", 'Did you mean "retail"'),
        ('min_score = "high"', "m", "min_score must be a valid number"),
    ],
)
def test_a_mistake_is_named(file, more, name, complaint):
    with pytest.raises(InputError, match=complaint):
        LegPlan.load(LegRequest(file(more), name))


def test_an_arm_of_two_nodes_gets_its_engine_s_own_flags(file):
    overrides = ("tp=16", "nodes=2", "mode=sequential", "baseline.kind=vllm")
    plan = LegPlan.load(LegRequest(file(""), "m", overrides))
    vllm, sglang = ([step.shell() for step in launches.preview(plan, role).steps] for role in plan.roles)

    assert launches.gpus_per_node(plan) == 8
    assert "--nodelist=node1" in vllm[0]
    assert "--nnodes 2 --node-rank 1 --master-addr node0 --master-port 8000 --headless" in vllm[0]
    assert "--nnodes 2 --node-rank 0 --master-addr node0 --master-port 8000" in vllm[1]
    assert ("--headless" in vllm[1], "VLLM_HOST_IP=node1" in vllm[0]) == (False, True)
    assert ["--node-rank 1 --dist-init-addr node0:8100" in each for each in sglang] == [True, False, False]
    assert "smg launch" in sglang[2]
