"""A recording of about 3,000 τ² turns, checked on SMG against its recorded replies, by us and by a bare sender."""

import json
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.measure import Measured, measure
from benchmarks.nightly import new_site, ours
from pytest_abgate.store.recording import Recording
from tests.support.site import ROOT, Site
from tests.support.staging import QWEN, stage

ROUNDS = 3
SMG = {"kind": "smg", "tool_parser": "qwen_xml", "reasoning_parser": "qwen3", "scripted_worker": "builtin"}
PARSER_FLAGS = ["--tool-call-parser=qwen_xml", "--reasoning-parser=qwen3"]


def record(site: Site, *arguments: str) -> Recording:
    stage(site.path / "models", QWEN)
    site.leg(model=QWEN, model_cache="models", scripted=True, candidate=SMG, trials=3, min_score=0.5)
    ours(site, *arguments)
    return Recording.open(site.folder.rename(site.path / "night"))


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def write_turns(recording: Recording, file: Path) -> list[int]:
    """Write the turns for the bare sender, and return the length of each prompt."""
    lengths = []
    with file.open("w") as lines:
        for key in recording.manifest.pairs:
            for _, exchange, tokens in recording.turns(recording.episodes(key)[0]):
                print(json.dumps({"request": exchange.request, "output": tokens.output.tolist()}), file=lines)
                lengths.append(len(tokens.prompt))
    return lengths


def check(site: Site, *arguments: str, memory: bool = False) -> Measured:
    shutil.rmtree(site.folder, ignore_errors=True)
    measured = ours(site, "--leg-from=night", "--leg-set=cross_check_streams=false", *arguments, memory=memory)
    assert site.summary["cross_check"]["equivalent"]
    return measured


def bare(site: Site, recording: Recording) -> Measured:
    arguments = ["turns.jsonl", str(recording.model_folder("candidate")), *PARSER_FLAGS]
    command = [sys.executable, "-m", "benchmarks.bare_cross_check", *arguments]
    return measure([command], site.path, lambda line: "bare", site.env | {"PYTHONPATH": str(ROOT)}, memory=False)


def main() -> None:
    with new_site() as site:
        recording = record(site)
        folder, lengths = recording.folder.path, write_turns(recording, site.path / "turns.jsonl")
        print(f"cross_check: {len(lengths):,} turns, of {statistics.mean(lengths):,.0f} prompt tokens on average")
        tokens = size_of(folder / "tokens")
        rest = size_of(folder) - tokens - size_of(folder / "model")
        print(f"cross_check: the ids add {tokens / rest:.0%} to a folder of {rest / 1e6:.1f} MB (required: under 50%)")

        rounds = [(check(site).wall, bare(site, recording).wall) for _ in range(ROUNDS)]
        our_time, bare_time = map(statistics.mean, zip(*rounds, strict=True))
        times = f"{our_time:.1f} s, over the bare sender's {bare_time:.1f} s"
        print(f"cross_check: {times}, is {our_time / bare_time:.2f} (required: at most 1.5)", flush=True)

        for selection in (["--leg-set=trials=1"], []):
            peak = check(site, *selection, memory=True).peak["runner"]
            print(f"cross_check: {site.summary['cross_check']['turns']:,} turns take {peak / 1e6:.0f} MB, with SMG")


if __name__ == "__main__":
    main()
