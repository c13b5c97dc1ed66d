"""Makes sure that this process, and those that it starts, may open enough files and sockets."""

import resource

_PER_EPISODE = 5
"""An episode's sockets: from its harness to the tap, and from the tap to the arm and the simulators."""
_OTHERS = 160


def make_room(episodes: int) -> str | None:
    """Raise the soft limit to what so many episodes need at once. Describe the problem if the hard limit is too low."""
    needed = _OTHERS + _PER_EPISODE * episodes
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < needed:
        return (
            f"{episodes} episodes at once need about {needed:,} open files, and the hard limit is {hard:,}. "
            "Raise `ulimit -Hn`, or lower concurrency."
        )
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    return None
