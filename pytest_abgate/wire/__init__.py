"""The APIs that a harness may speak to a model, one file each."""

from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.completions import COMPLETIONS
from pytest_abgate.wire.messages import MESSAGES
from pytest_abgate.wire.protocol import Wire
from pytest_abgate.wire.responses import RESPONSES

WIRES: dict[str, Wire] = {wire.name: wire for wire in (CHAT, RESPONSES, MESSAGES, COMPLETIONS)}


def wire_at(path: str) -> Wire | None:
    """The API that is served at this path below `/v1/`, or None if we cannot read it."""
    return next((wire for wire in WIRES.values() if wire.path == path), None)
