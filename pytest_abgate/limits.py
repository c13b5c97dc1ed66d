"""The largest inputs that we accept. Each is far above real use, and is there so that a typo fails at once."""

from pytest_abgate.errors import InputError

MOST_TRIALS = 1000
MOST_PAIRS = 250_000
DATA_FILE_BYTES = 1 << 30
REQUESTS_FILE_BYTES = 4 << 30
REQUEST_CHARACTERS = 16_000_000
SETTINGS_FILE_BYTES = 16 << 20
DEEPEST_NESTING = 64
"""The most levels of lists and tables in a call's arguments, and in a file of settings."""


def require_playable_size(tasks: int, trials: int) -> None:
    """Raise `InputError` if a run or a result file has more trials or pairs than we can hold."""
    if trials > MOST_TRIALS:
        raise InputError(f"it has {trials:,} trials of a task, and the limit is {MOST_TRIALS:,}. Check that number.")
    if tasks * trials > MOST_PAIRS:
        raise InputError(
            f"{tasks:,} tasks with {trials:,} trials make {tasks * trials:,} pairs, and the limit is {MOST_PAIRS:,}. "
            "Use fewer tasks or trials."
        )
