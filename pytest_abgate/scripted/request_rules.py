"""The rules of Chat Completions by which the faultless frontend refuses a request."""

from collections.abc import Mapping
from typing import Any

_ROLES = ("system", "developer", "user", "assistant", "tool")
_RANGES = {"temperature": (0, 2), "top_p": (0, 1), "n": (1, 128), "max_tokens": (1, 1e9), "top_logprobs": (0, 20)}


def check_request(request: Mapping[str, Any]) -> None:
    """Raise `ValueError`, `LookupError` or `TypeError` for an invalid request."""
    if not request["messages"] or any(message["role"] not in _ROLES for message in request["messages"]):
        raise ValueError("messages must hold at least one message, each with a known role")
    for name, (lowest, highest) in _RANGES.items():
        if request.get(name) is not None and not lowest <= request[name] <= highest:
            raise ValueError(f"{name} is out of range")
    offered = [tool["function"]["name"] for tool in request.get("tools") or ()]
    choice = request.get("tool_choice")
    can_call = choice["function"]["name"] in offered if isinstance(choice, dict) else choice == "required" and offered
    if choice not in (None, "auto", "none") and not can_call:
        raise ValueError("tool_choice cannot be met with the tools on offer")
    wanted = request.get("response_format") or {"type": "text"}
    if wanted["type"] not in ("text", "json_object") and not isinstance(wanted["json_schema"], dict):
        raise ValueError("response_format has no schema")
