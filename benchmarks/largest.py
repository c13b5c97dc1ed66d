"""The report of the largest τ² leg, when the candidate gets every action wrong."""

import base64
import gzip
import json
import re

from benchmarks.nightly import new_site, ours
from benchmarks.scale import seconds_to_open
from pytest_abgate.records import PairKey


def main() -> None:
    with new_site() as site:
        site.leg(baseline={"kind": "scripted"}, candidate={"kind": "scripted", "script": {"wrong_action": 1}})
        ours(site)
        page, summary = site.folder / "report.html", site.summary
        text = page.read_text()
        packed = json.loads(re.findall(r'id="abgate-packed">(.*?)</script>', text)[0])
        views = [
            *text.split('<details class="pair"')[1:],
            *(gzip.decompress(base64.b64decode(each)).decode() for each in packed.values()),
        ]
        turns = {re.findall(r'id="([^"]+)"', view)[0]: view.count("<h5>turn") for view in views}
        longest = {PairKey(each["domain"], each["task"], each["trial"]).node: 0 for each in summary["lost"]}
        for each in site.episodes:
            if (name := PairKey(each["domain"], each["task"], each["trial"]).node) in longest:
                longest[name] = max(longest[name], each["turns"])
        whole = sum(turns.get(name) == count for name, count in longest.items())
        print(
            f"largest: {summary['coverage']['pairs']} pairs; the HTML has {page.stat().st_size / 1e6:.1f} MB "
            f"(required: 25) and opens in {seconds_to_open(page):.1f} s; "
            f"it holds {whole} of {len(longest)} lost pairs in full"
        )


if __name__ == "__main__":
    main()
