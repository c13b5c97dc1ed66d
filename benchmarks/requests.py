"""The user's own requests on two SMG builds, by us and by a bare sender: `python -m benchmarks.requests [COUNT]`."""

import json
import random
import shutil
import sys
from pathlib import Path

from benchmarks.measure import Measured, measure
from benchmarks.nightly import new_site, ours
from pytest_abgate.models.stand_in import stand_in
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from tests.support.requests import TOOLS
from tests.support.site import ROOT, Site
from tests.support.stacks import arm
from tests.support.staging import QWEN, stage

_WORDS = (ROOT / "LICENSE").read_text().lower().split()
_WORDS_OF_A_MESSAGE, _MESSAGES = 190, 7
"""With Qwen3.6's template, these make about 2,000 tokens."""


def write_requests(file: Path, count: int) -> None:
    draw = random.Random(0)
    with file.open("w") as lines:
        for _ in range(count):
            texts = [" ".join(draw.choices(_WORDS, k=_WORDS_OF_A_MESSAGE)) for _ in range(_MESSAGES)]
            messages = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]
            print(json.dumps({"model": QWEN, "messages": messages, "tools": TOOLS}), file=lines)


def check(site: Site, *, memory: bool = False) -> Measured:
    shutil.rmtree(site.folder, ignore_errors=True)
    measured = ours(site, memory=memory)
    assert site.summary["verdict"]["state"] == "parity"
    return measured


def bare(site: Site) -> Measured:
    """Two bare senders side by side, each with an SMG of its own."""
    model = stand_in(LegPlan.load(LegRequest(site.path / "legs.toml", "night")).leg.candidate)
    with (site.path / "log.jsonl").open() as requests, (site.path / "turns.jsonl").open("w") as turns:
        turns.writelines(f"{json.dumps({'request': line, 'output': [100, 2]})}\n" for line in requests)
    command = [sys.executable, "-m", "benchmarks.bare_cross_check", "turns.jsonl", str(model.folder)]
    command += ["--tool-call-parser=qwen_xml", "--reasoning-parser=qwen3"]
    return measure([command] * 2, site.path, lambda line: "bare", site.env | {"PYTHONPATH": str(ROOT)}, memory=False)


def main(count: int) -> None:
    with new_site() as site:
        stage(site.path / "models", QWEN)
        arms = {"baseline": arm("smg"), "candidate": arm("smg")}
        site.leg(suite="requests", requests="log.jsonl", model=QWEN, model_cache="models", scripted=True, **arms)
        write_requests(site.path / "log.jsonl", count)
        # Reading each process's memory takes CPU time, so the runs that are timed do without.
        walls = {bare: 0.0, check: 0.0}
        for sender in (bare, check, check, bare):
            measured = sender(site)
            walls[sender] += measured.wall
            print(f"  {sender.__name__}: {measured}", flush=True)
        ratio = walls[check] / walls[bare]
        print(f"requests: {count:,} take {ratio:.2f} times the bare sender's time (required: at most 1.5)", flush=True)
        peaks = []
        for size in (count, 10 * count):
            write_requests(site.path / "log.jsonl", size)
            peaks.append(check(site, memory=True).peak["runner"] / 1e6)
        print(f"requests: {peaks[0]:.0f} MB, and {peaks[1]:.0f} MB at ten times as many (required: at most twice)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)
