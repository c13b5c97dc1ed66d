"""The built-in arm kinds."""

from typing import Any

from pytest_abgate.arms.kind import Kind
from pytest_abgate.arms.kinds import command, dynamo, recorded, scripted, sglang, smg, switchyard, url, vllm


def pytest_abgate_arm_kinds() -> list[Kind[Any]]:
    return [
        vllm.Vllm(),
        smg.Smg(),
        sglang.Sglang(),
        dynamo.Dynamo(),
        switchyard.Switchyard(),
        command.Command(),
        url.Url(),
        scripted.Scripted(),
        recorded.Recorded(),
    ]
