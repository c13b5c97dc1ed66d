"""Runs a command, and measures its whole tree of processes from outside."""

import contextlib
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Measured:
    wall: float
    cpu: Counter[str]
    """Seconds, by group of processes. Up to a quarter of a second at the end of each process goes unseen."""
    peak: Counter[str]
    """The most bytes (PSS) that each group held at one time."""
    output: str

    def __str__(self) -> str:
        return f"{self.wall:.1f} s; CPU: " + ", ".join(f"{group} {each:.1f} s" for group, each in self.cpu.items())


def measure(
    commands: Sequence[Sequence[str]],
    cwd: Path,
    group_of: Callable[[str], str],
    env: Mapping[str, str],
    *,
    memory: bool,
) -> Measured:
    """The commands run side by side. `group_of` is given each process's command line."""
    log, started = cwd / "output.txt", time.monotonic()
    with log.open("wb") as output:
        running = [
            psutil.Popen(each, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            for each in commands
        ]
    used: dict[psutil.Process, tuple[str, float]] = {}
    peak: Counter[str] = Counter()
    while alive := [each for each in running if each.poll() is None]:
        held: Counter[str] = Counter()
        with contextlib.suppress(psutil.Error):
            for process in [*alive, *(child for each in alive for child in each.children(recursive=True))]:
                with contextlib.suppress(psutil.Error):
                    if line := " ".join(process.cmdline()):
                        used[process] = (group_of(line), sum(process.cpu_times()[:2]))
                        held[group_of(line)] += process.memory_full_info().pss if memory else 0
        peak |= held
        time.sleep(_SAMPLE_SECONDS)
    cpu: Counter[str] = Counter()
    for group, seconds in used.values():
        cpu[group] += seconds  # type: ignore[assignment]
    if any(each.returncode for each in running):
        raise SystemExit(f"{commands[0]} failed:\n{log.read_text()[-3000:]}")
    return Measured(time.monotonic() - started, cpu, peak, log.read_text())
