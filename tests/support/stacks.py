"""The real frontends that run on a CPU, and each one's parsers for the built-in families."""

import psutil

from tests.support.site import environment_of

OFFLINE = ("unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
"""Runs a command in a network of its own, which has nothing but loopback."""
_VLLM = {
    "qwen": ("qwen3_xml", "qwen3"),
    "deepseek": ("deepseek_v4", "deepseek_v4"),
    "minimax": ("minimax_m2", "minimax_m2"),
    "kimi": ("kimi_k2", "kimi_k2"),
    "glm": ("glm47", "glm45"),
    "hermes": ("hermes", "qwen3"),
    "harmony": ("openai",),
}
PARSERS = {
    "vllm": _VLLM,
    "smg": _VLLM
    | {
        "qwen": ("qwen_xml", "qwen3"),
        "minimax": ("minimax_m2", "minimax"),
        "kimi": ("kimik2", "kimi_thinking"),
        "glm": ("glm47_moe", "glm45"),
        "hermes": ("qwen", "qwen3"),
        "harmony": (),
    },
    "sglang": _VLLM
    | {
        "qwen": ("qwen3_coder", "qwen3"),
        "deepseek": ("deepseekv4", "deepseek-v4"),
        "minimax": ("minimax-m2", "minimax"),
        "hermes": ("qwen", "qwen3"),
        "harmony": ("gpt-oss", "gpt-oss"),
    },
    "dynamo": _VLLM
    | {"qwen": ("qwen3_coder", "qwen3"), "kimi": ("kimi_k2", "kimi_k25"), "harmony": ("harmony", "gpt_oss")},
}


def arm(kind, family="qwen"):
    keys = {"kind": kind, **dict(zip(("tool_parser", "reasoning_parser"), PARSERS[kind][family], strict=False))}
    return keys if kind == "smg" else keys | {"venv": environment_of(kind)}


def addresses_within(site):
    """The addresses that listen in the network of a run that was started with `OFFLINE`."""
    usual = psutil.PROCFS_PATH
    psutil.PROCFS_PATH = f"/proc/{site.own[-1].pid}"
    try:
        return {each.laddr.ip for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
    finally:
        psutil.PROCFS_PATH = usual
