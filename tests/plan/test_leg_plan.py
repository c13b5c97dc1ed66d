"""What a leg's keys lead to, before anything starts."""

import dataclasses
import re

import pytest

from pytest_abgate import InputError
from tests.support.setups import starter


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trails=1", 'unknown key "trails". Did you mean "trials"?'),
        ("harness_venv=/nowhere", "harness_venv /nowhere has no working bin/python"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_its_leg(override, message):
    with pytest.raises(InputError, match=f'legs.toml: leg "demo" with --leg-set: {re.escape(message)}'):
        assert starter("demo", override).tasks


def test_a_plan_is_frozen_and_lists_its_tasks_once():
    plan = starter("demo", "domains=retail")

    assert plan.as_frontends().tasks is plan.tasks
    assert {each.backend for each in plan.as_frontends().arms.values()} == {"playback"}
    assert {each.backend for each in plan.arms.values()} == {"scripted"}
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.arms = {}
