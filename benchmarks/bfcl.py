"""All of BFCL on two arms whose replies take 1 s, through us and through the stock `bfcl generate` and `evaluate`."""

import sys

from benchmarks.measure import Measured, measure
from benchmarks.nightly import SLOTS, new_site
from tests.support import bfcl
from tests.support.site import BIN, environment_of

ROLES = ("baseline", "candidate")


def show(name: str, measured: Measured) -> None:
    print(f"{name}: {measured}; peak memory: {measured.peak['runner'] / 1e9:.2f} GB", flush=True)


def main(runners: list[str]) -> None:
    with new_site() as site:
        urls = {role: bfcl.serve(site, "--delay=1") for role in ROLES}
        if "ours" in runners:
            arms = {role: {"kind": "url", "url": url} for role, url in urls.items()}
            site.leg(suite="bfcl", model="m", harness_venv=environment_of("bfcl"), replay_turns=0, **arms)
            command = [str(BIN / "pytest"), "-q", "--leg=night", "--leg-dir=run"]
            show("ours", measure([command], site.path, lambda line: "runner", site.env, memory=True))
            print(f"an ideal schedule: {sum(each['turns'] for each in site.scored('candidate')) / SLOTS:.1f} s")
        if "stock" in runners:
            commands = [bfcl.stock_command(site, role, url, tasks=0) for role, url in urls.items()]
            show("stock", measure(commands, site.path, lambda line: "runner", site.env, memory=True))


if __name__ == "__main__":
    main(sys.argv[1:] or ["ours", "stock"])
