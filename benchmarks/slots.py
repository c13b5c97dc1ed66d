"""How full the slots stay when replies take 4 s, as the arms see it."""

from collections import Counter

from benchmarks.nightly import SLOTS, nightly, ours, stock
from tests.support.site import Site

DELAY = 4


def seen(site: Site, role: str) -> tuple[float, int]:
    """The seconds from the first request to the last reply, and the most in flight."""
    requests = getattr(site, role).requests
    return requests[-1]["time"] + DELAY - requests[0]["time"], max(each["in_flight"] for each in requests)


def main() -> None:
    with nightly(DELAY) as site:
        ours(site)
        waits = [DELAY * each["turns"] for each in site.scored("candidate")]
        # No schedule can beat this.
        ideal = max(sum(waits) / SLOTS, max(waits))
        assert Counter(each["reward"] for each in site.episodes) == {1: 360}
        span, most = max(seen(site, role) for role in ("baseline", "candidate"))
    print(
        f"slots: ours {span:.0f} s, {span / ideal:.2f} times the ideal {ideal:.0f} s (required: 1.1); {most} in flight",
        flush=True,
    )
    with nightly(DELAY) as site:
        stock(site)
        span, most = max(seen(site, role) for role in ("baseline", "candidate"))
    print(f"slots: stock {span:.0f} s, {span / ideal:.2f} times the ideal; {most} in flight")


if __name__ == "__main__":
    main()
