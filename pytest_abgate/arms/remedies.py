"""What to do about the commonest ways in which a server fails."""

import re
from typing import NamedTuple


class Remedy(NamedTuple):
    cause: str
    """The same for all failures that one change would mend."""
    advice: str


_KNOWN = (
    (
        r"(?:unrecognized arguments:|unexpected argument|no such option:?|ambiguous option:) '?(--?[\w-]+)",
        "the flag {} is unknown",
        "This version has no such flag: remove it from the arm's arguments, or find its new name with --help.",
    ),
    (
        r"argument (--?[\w-]+)\S*: invalid choice|invalid value '.*' for '(--[\w-]+)",
        "the flag {} has a value that is unknown",
        "This version does not take that value: choose one that the line lists.",
    ),
    (
        r"out of memory|OutOfMemoryError|No available memory for the cache|Not enough memory|Free memory on device|"
        r"larger than the available KV cache",
        "out of memory",
        "Raise tp, lower max_model_len, or adjust gpu_memory_utilization; and check that nothing else is on the GPUs.",
    ),
    (
        r"No such file or directory: 'ninja'|Ninja is required|ninja: (?:command )?not found",
        "ninja is missing",
        "Install ninja into the arm's venv, or onto its PATH: kernels are compiled at start-up.",
    ),
    (
        r"GatedRepoError|gated repo|Access to model \S+ is restricted",
        "the model is gated",
        "Accept its licence on the hub and export that account's HF_TOKEN, or stage the weights in model_cache.",
    ),
    (
        r"address already in use|EADDRINUSE",
        "a port is in use",
        "Stop what holds it, or take the fixed port out of the arm's arguments: a run picks free ones.",
    ),
    # Our own words, for a server whose log states no error.
    (
        r"was not ready within \S+ s: ",
        "not ready in time",
        "Raise startup_timeout if it is slow.",
    ),
    (
        r"was killed by signal 9 ",
        "killed by SIGKILL",
        "Unless someone killed it, the kernel did, for want of RAM: see dmesg, or the limits of the job.",
    ),
)


def remedy_for(line: str) -> Remedy | None:
    for pattern, cause, advice in _KNOWN:
        if found := re.search(pattern, line, re.IGNORECASE):
            return Remedy(cause.format(*filter(None, found.groups())), advice)
    return None
