"""One task again, from the command's start to its exit, against arms that `abgate up` holds. Replies are instant."""

import statistics
import time

from benchmarks.nightly import new_site


def main() -> None:
    with new_site() as site:
        site.starter()
        held, seconds = site.start("abgate", "up", "demo"), []
        held.wait_for_output("now attaches")
        for _ in range(5):
            started = time.monotonic()
            rerun = site.start("pytest", "legs.toml::demo::retail::task-2.t0")
            assert rerun.process.wait() == 0
            seconds.append(time.monotonic() - started)
            assert "attached to the arms" in rerun.output
        held.process.terminate()
        held.process.wait()
    print(f"rerun: {statistics.median(seconds):.1f} s at the median, {max(seconds):.1f} s at most (required: under 4)")


if __name__ == "__main__":
    main()
