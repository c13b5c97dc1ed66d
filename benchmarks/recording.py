"""What recording adds to a call of 7,000 prompt tokens, on real vLLM and on real SMG over scripted tokens."""

import shutil
import statistics

from benchmarks.echo import CONFTEST
from benchmarks.nightly import new_site, ours
from tests.support.site import Site, environment_of
from tests.support.staging import QWEN, stage

CALLS, ROUNDS = 300, 2
ARMS = {
    "vllm": {"kind": "vllm", "tool_parser": "qwen3_xml", "reasoning_parser": "qwen3"},
    "smg": {"kind": "smg", "tool_parser": "qwen_xml", "reasoning_parser": "qwen3", "scripted_worker": "builtin"},
}


def seconds_of_calls(site: Site, *, record: bool) -> list[float]:
    """Each episode is one call, so its time is the harness's wait for that call."""
    shutil.rmtree(site.folder, ignore_errors=True)
    ours(site, f"--leg-set=record_tokens={str(record).lower()}")
    assert (site.folder / "tokens").exists() == record
    return [each["seconds"] for each in site.episodes]


def run(kind: str) -> None:
    with new_site() as site:
        site.write("conftest.py", CONFTEST)
        site.env["PATH"] += f":{environment_of('vllm') / 'bin'}"
        stage(site.path / "models", QWEN)
        leg = {"suite": "echo", "domains": ["all"], "tasks": CALLS, "trials": 1, "sentences": 2300, "min_score": 0.5}
        site.leg(**leg, model=QWEN, model_cache="models", scripted=True, concurrency=1, candidate=ARMS[kind])
        seconds: dict[bool, list[float]] = {False: [], True: []}
        for record in [False, True] * ROUNDS:
            seconds[record] += seconds_of_calls(site, record=record)
        tokens = site.summary["candidate"]["tokens"]["prompt"] // CALLS
    # The times are whole milliseconds, so the median is interpolated.
    plain, recorded = (statistics.median_grouped(each, 0.001) * 1000 for each in seconds.values())
    added = f"adds {recorded - plain:.1f} ms at the median, to {plain:.1f} ms"
    print(f"recording: on {kind}, with {tokens:,} prompt tokens, it {added} (required: under 5)", flush=True)


if __name__ == "__main__":
    for kind in ARMS:
        run(kind)
