"""Input past a stated limit is refused at once, by a process that has too little memory to take it in."""

import json

import pytest

from tests.comparison.test_compare import GOOD
from tests.comparison.test_gym_files import rollout

CAPPED = ["sh", "-c", 'ulimit -v 1500000; ulimit -t 60; OPENBLAS_NUM_THREADS=1 exec "$@"', "sh"]


def refusal(site, program, *arguments):
    result = site.start(program, *arguments, prefix=CAPPED).finish()
    (line,) = result.output.strip().splitlines()
    assert result.code == 4
    return line


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"trials": 1_000_000}, "1000"),
        ({"trials": 1000, "tasks": 0, "domains": ["retail", "airline"]}, "400,000 pairs, and the limit is 250,000"),
        ({"sampling": {"a": json.loads("[" * 100 + "]" * 100)}}, "more than 64 deep"),
    ],
    ids=["trials", "pairs", "nesting"],
)
def test_a_leg(site, keys, complaint):
    site.quiz(**keys)

    assert complaint in refusal(site, "pytest", "--leg=night", "-q")


@pytest.mark.parametrize(
    ("text", "size", "complaint"),
    [
        (json.dumps(GOOD | {"info": GOOD["info"] | {"num_trials": 10**8}}), None, "100,000,000 trials"),
        (json.dumps(rollout(0, trial=10**9)), None, "1,000,000,001 trials"),
        (json.dumps(GOOD), 2 << 30, "larger than the limit of 1,024 MiB"),
        (json.dumps(rollout(0)) + "\n", 2 << 30, "larger than the limit of 1,024 MiB"),
    ],
    ids=["claimed trials", "claimed index", "large document", "large rows"],
)
def test_a_result_file(site, text, size, complaint):
    file = site.write("results", text)
    with file.open("a") as opened:
        opened.truncate(size)

    assert complaint in refusal(site, "abgate", "compare", file, file)
