"""The faults by name, each with what to look at first."""

from collections.abc import Collection

_TOOL_PARSER, _REASONING_PARSER = "{tool_parser}", "{reasoning_parser}"

_SUSPECTS = {
    "markup_in_content": _TOOL_PARSER,
    "call_in_reasoning": _REASONING_PARSER,
    "reasoning_in_content": _REASONING_PARSER,
    "empty_reply": f"{_REASONING_PARSER} and {_TOOL_PARSER}",
    "unknown_tool": _TOOL_PARSER,
    "bad_arguments": _TOOL_PARSER,
    "schema_mismatch": _TOOL_PARSER,
    "altered_value": _TOOL_PARSER,
    "finish_mismatch": _TOOL_PARSER,
    "bad_call_id": _TOOL_PARSER,
    "truncated": "sampling.max_tokens and the {arm}'s stop tokens",
    "lost_call": _TOOL_PARSER,
    "call_loop": "the {arm}'s chat template",
    "ignored_control": "the {arm}'s handling of tool_choice",
    "http_error": "the {arm}'s log",
    "timeout": "the {arm}'s log and request_timeout",
    "stream_mismatch": "the {arm}'s streaming parser",
    "prompt_drift": "the {arm}'s chat template",
}
FAULTS = tuple(_SUSPECTS)


def suspect(fault: str, uses: Collection[str]) -> str | None:
    """What to check on the candidate. A parser is named by its key only if that key is among those that it `uses`."""
    parsers = {
        key: f"candidate.{key}" if key in uses else f"the candidate's {words}"
        for key, words in (("tool_parser", "tool-call parser"), ("reasoning_parser", "reasoning parser"))
    }
    return _SUSPECTS[fault].format(arm="candidate", **parsers) if fault in _SUSPECTS else None
