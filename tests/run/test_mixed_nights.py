"""Small nights from seeded mixes of healthy and broken behaviour, on each arm and on the simulator."""

import json
import random
import shutil

import pytest

from pytest_abgate.cli.main import main
from tests.support.night import error, faulty, healthy, resetting, when


def once(behaviour):
    return when(lambda call: call.number == 3, behaviour)


def at_first_try(behaviour):
    """Misbehave on the first try of each request."""
    tried = set()

    def is_new(call):
        request = (call.task, len(call.request["messages"]))
        return request not in tried and not tried.add(request)

    return when(is_new, behaviour)


HEALTHY = {
    "faultless": lambda: healthy,
    "harmless differences": lambda: faulty("harmless"),
    "no usage": lambda: faulty("no_usage"),
    "one 504": lambda: once(error(504)),
    "one reset": lambda: once(resetting),
}
BROKEN = {
    "wrong answers": lambda: faulty("another_choice"),
    "retyped values": lambda: faulty("schema_mismatch"),
    "repeated ids": lambda: faulty("bad_call_id"),
    "resets": lambda: at_first_try(resetting),
    "cut output": lambda: faulty("truncated"),
}
UNMEASURABLE = {
    "400s": lambda: error(400),
    "500s on most tasks": lambda: when(lambda call: call.task > 2, error(500)),
    "calls in content": lambda: faulty("markup_in_content"),
    "calls in reasoning": lambda: faulty("call_in_reasoning"),
    "a refused key": lambda: when(lambda call: call.task == 4, error(401)),
}
ARMS = HEALTHY | BROKEN | UNMEASURABLE
SIMULATORS = {
    "faultless": lambda: healthy,
    "one 500": lambda: once(error(500)),
    "one refusal": lambda: once(error(400)),
    "refuses a task": lambda: when(lambda call: call.task == 7, error(400)),
}


def state_from(path):
    return json.loads(path.read_text())["verdict"]["state"]


@pytest.mark.parametrize("seed", range(30))
def test_only_a_healthy_measured_night_passes_and_all_commands_agree(night, seed):
    draws = random.Random(seed)
    baseline, candidate = (draws.choice(list(draws.choice([HEALTHY, ARMS]))) for _ in range(2))
    user = draws.choices(list(SIMULATORS), weights=(3, 3, 3, 1))[0]
    print(f"baseline: {baseline}; candidate: {candidate}; user: {user}")
    night.baseline.behaviour, night.candidate.behaviour = ARMS[baseline](), ARMS[candidate]()
    night.user.behaviour = SIMULATORS[user]()
    state = night.run(tasks=12, concurrency=1).verdict.state

    if baseline in UNMEASURABLE or user == "refuses a task" or candidate == "a refused key":
        assert state == "incomplete"
    elif baseline in HEALTHY:
        assert state == ("parity" if candidate in HEALTHY else "regression")
    elif candidate not in HEALTHY:
        assert state != "parity"

    copy = shutil.copytree(night.run_folder, night.folder / "copy")
    main(["report", str(copy)])
    main(["compare", f"{night.run_folder}:baseline", f"{copy}:candidate", "--json=compared.json"])
    main(["collect", str(copy), "--json=collected.json"])
    assert state_from(copy / "summary.json") == state_from(night.folder / "compared.json") == state
    assert json.loads((night.folder / "collected.json").read_text())["legs"][0]["verdict"] == state
