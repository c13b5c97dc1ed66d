"""A leg for each model family, and the defects that SMG 1.13 is known to have with it."""

HERMES = (
    "--leg",
    "qwen3.6",
    *(
        f"--leg-set={each}"
        for each in ("script.family=hermes", "baseline.tool_parser=hermes", "candidate.tool_parser=qwen")
    ),
)
LEGS = {
    "qwen": ("--leg", "qwen3.6"),
    "deepseek": ("--leg", "deepseek-v4"),
    "deepseek-v41": ("--leg", "deepseek-v4.1"),
    "minimax-m3": ("--leg", "minimax-m3"),
    "minimax": ("--leg", "minimax-m2.7"),
    "kimi": ("--leg", "kimi-k2.6"),
    "glm": ("--leg", "glm-5.2"),
    "harmony": ("--leg", "gpt-oss"),
    "hermes": HERMES,
}
_GUESSED = dict.fromkeys(("digits-in-anyof-whole", "one-in-enum-whole", "quoted-whole"), "altered_value")
SMG_DEFECTS = {
    "qwen": _GUESSED
    | {
        "padded-whole": "altered_value",
        "json-schema-on-whole": "empty_reply",
        "logprobs-of-a-call-whole": "bad_logprobs",
        "unclosed-think-whole": "call_in_reasoning",
        "unknown-tool-stream1": "markup_in_content",
    },
    "deepseek": {"unknown-tool-stream1": "lost_call"},
    "deepseek-v41": {},
    "minimax-m3": {},
    "minimax": _GUESSED | {"entities-whole": "altered_value"},
    "kimi": {"unknown-tool-stream1": "lost_call", "switched-off-text-whole": "empty_reply"},
    "glm": _GUESSED,
    "harmony": {"one-call-stream64": "lost_call", "json-and-required-whole": "http_error"},
    "hermes": {"unknown-tool-stream1": "markup_in_content"},
}


def defects(summary):
    return {each["task"]: each["cause"] for each in summary["lost"]}
