"""The built-in arm kinds. An engine is listed in `engines.py` instead, so that gateways can stand in front of it."""

from typing import Any

from pytest_abgate.stacks.command import Command
from pytest_abgate.stacks.dynamo import Dynamo
from pytest_abgate.stacks.engines import ENGINES
from pytest_abgate.stacks.kind import Kind
from pytest_abgate.stacks.plain import RecordedKind, ScriptedKind, UrlKind
from pytest_abgate.stacks.reference import Reference
from pytest_abgate.stacks.smg import Smg
from pytest_abgate.stacks.switchyard import Switchyard


def pytest_abgate_arm_kinds() -> list[Kind[Any]]:
    plain: list[Kind[Any]] = [UrlKind(), ScriptedKind(), RecordedKind()]
    return [*ENGINES.values(), Smg(), Dynamo(), Switchyard(), Reference(), Command(), *plain]
