"""`abgate plan` prices the parties that someone pays for, and no others."""

import dataclasses

import pytest

from pytest_abgate.cli.plan import costs_per_pair
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.verdict.run_records import RunRecords
from tests.support.setups import starter
from tests.support.site import ROOT

HOSTED = ("candidate.kind=url", "candidate.url=https://api.example", "candidate.model=gpt-4.1")


@pytest.mark.parametrize(
    ("overrides", "costs"),
    [
        ((), {"simulator cost": 0.018}),
        (("user=scripted",), {}),
        (("user=gpt-4.1",), {"simulator cost": 0.12592}),
        (("user=our-own",), {"simulator cost": None}),
        (("user=scripted", *HOSTED), {"url cost": 0.1592}),
        (
            ("user=scripted", 'prices."Qwen/Qwen3.6-27B"={ input = 1, output = 0 }'),
            {"vllm cost": 0.076, "smg cost": 0.076},
        ),
    ],
)
def test_a_dialogue_s_typical_costs(overrides, costs):
    assert costs_per_pair(starter("qwen3.6", *overrides), None) == pytest.approx(costs)


def test_a_suite_without_a_simulator_has_none_priced_and_takes_its_tokens_from_a_run():
    plan = starter("qwen3.6", *HOSTED)
    tasks = plan.tasks.by_key
    tasks |= {key: dataclasses.replace(task, parties=("agent",)) for key, task in tasks.items()}
    earlier = RunRecords.load(RunFolder(ROOT / "tests/runs/format-1-lm-eval"))
    used = [episode.agent for episode in earlier.episodes.values() if episode.arm == "candidate"]
    dollars = sum(2 * each.prompt + 8 * each.completion for each in used) / 1e6 / len(used)

    assert costs_per_pair(plan, None) == {"url cost": None}
    assert costs_per_pair(plan, earlier) == {"url cost": pytest.approx(dollars)}
