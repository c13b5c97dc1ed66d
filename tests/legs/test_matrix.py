"""A matrix's cells, the remedies, and the test for throughput."""

import random

import pytest
import scipy.stats

from pytest_abgate.errors import InputError
from pytest_abgate.host.logs import fatal_line, remedy_for
from pytest_abgate.legs.file import read_legs
from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.stats.significance import speed_change, t_tail
from pytest_abgate.suites.throughput.suite import unfit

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
        ("tp = 3\nnodes = 2", "m", "do not divide among 2 nodes"),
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


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sglang: error: unrecognized arguments: --enable-ep-moe", "the flag --enable-ep-moe is unknown"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "out of memory"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'ninja'", "ninja is missing"),
        ("huggingface_hub.errors.GatedRepoError: 401 Client Error.", "the model is gated"),
        ("OSError: [Errno 98] Address already in use", "a port is in use"),
    ],
)
def test_a_known_failure_is_found_behind_its_echo_and_has_a_remedy(tmp_path, line, cause):
    (tmp_path / "log").write_text(f"loading\n{line}\nRuntimeError: a worker died\nbye\n")

    assert remedy_for(fatal_line(tmp_path / "log")).cause == cause


def test_the_t_test_is_scipy_s():
    for freedom in (2, 4, 10):
        for t in (0, 0.5, 3, 12):
            assert t_tail(t, freedom) == pytest.approx(scipy.stats.t.sf(t, freedom), abs=1e-12)


@pytest.mark.parametrize(
    ("noise", "drop", "least", "most"), [(0.2, 0, 0, 0.05), (0.01, 0, 0, 0.05), (0.01, 0.06, 0.99, 1)]
)
def test_noise_over_nine_concurrencies_is_seldom_a_regression_and_a_drop_is(noise, drop, least, most):
    draw = random.Random(1)

    def regressed():
        arms = [[draw.gauss(mean, noise) for _ in range(3)] for mean in (1, 1 - drop)]
        return (moved := speed_change(*arms, 0.02, 9)).real and moved.share < 0

    assert least <= sum(any(regressed() for _ in range(9)) for _ in range(400)) / 400 <= most + 0.01 * (not drop)


def test_replies_that_stop_early_are_no_speed():
    run = {"num_prompts": 20, "completed": 19, "total_output_tokens": 19 * 100}

    assert unfit(run, 100, None) is None
    assert "does not obey ignore_eos" in unfit(run, 1024, None)
