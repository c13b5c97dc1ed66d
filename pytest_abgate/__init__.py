"""Benchmarks as tests: did my gateway, parser or router make the model worse, and where?

The names in `__all__` are public (docs/reference/python.md), and the modules below this one are private. pytest
imports this module at every start, so each name is imported only when it is first used.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_abgate.errors import AbgateError, InputError, RunError
    from pytest_abgate.judge.fault_type import FaultType, fault
    from pytest_abgate.legs.schema import Arm, Leg
    from pytest_abgate.legs.values import Words
    from pytest_abgate.records import Call, Episode, Fault, Harness, Message, Reply, Request, Transcript, Turn
    from pytest_abgate.saved_run import SavedRun, read_run
    from pytest_abgate.scripted.cue import Cue, ToolCall
    from pytest_abgate.stacks.kind import Kind, Launch, Place, Step, local_url
    from pytest_abgate.suites.protocol import (
        Catalog,
        EpisodeRequest,
        EpisodeResult,
        HarnessFailed,
        Player,
        PlayerContext,
        Scored,
        Suite,
        Task,
        Unmeasured,
        UnusableReply,
    )
    from pytest_abgate.verdict.scores import Verdict, compare
    from pytest_abgate.verdict.summary import Summary

__all__ = [
    "AbgateError",
    "Arm",
    "Call",
    "Catalog",
    "Cue",
    "Episode",
    "EpisodeRequest",
    "EpisodeResult",
    "Fault",
    "FaultType",
    "Harness",
    "HarnessFailed",
    "InputError",
    "Kind",
    "Launch",
    "Leg",
    "Message",
    "Place",
    "Player",
    "PlayerContext",
    "Reply",
    "Request",
    "RunError",
    "SavedRun",
    "Scored",
    "Step",
    "Suite",
    "Summary",
    "Task",
    "ToolCall",
    "Transcript",
    "Turn",
    "Unmeasured",
    "UnusableReply",
    "Verdict",
    "Words",
    "compare",
    "fault",
    "local_url",
    "read_run",
]

_MODULES = {
    "errors": ("AbgateError", "InputError", "RunError"),
    "judge.fault_type": ("FaultType", "fault"),
    "legs.schema": ("Arm", "Leg"),
    "legs.values": ("Words",),
    "records": ("Call", "Episode", "Fault", "Harness", "Message", "Reply", "Request", "Transcript", "Turn"),
    "saved_run": ("SavedRun", "read_run"),
    "scripted.cue": ("Cue", "ToolCall"),
    "stacks.kind": ("Kind", "Launch", "Place", "Step", "local_url"),
    "suites.protocol": (
        *("Catalog", "EpisodeRequest", "Player", "PlayerContext", "Suite", "Task"),
        *("EpisodeResult", "HarnessFailed", "Scored", "Unmeasured", "UnusableReply"),
    ),
    "verdict.scores": ("Verdict", "compare"),
    "verdict.summary": ("Summary",),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
