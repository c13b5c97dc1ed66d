"""No change to one leaf of a turn gets a green gate, unless the manual lists it as one that does not count.

The turns are those of a night on real SMG. The changes come from the shape of their data, and from no list of faults.
"""

import asyncio
import copy
import dataclasses
import json
import random
from array import array

import pytest

from pytest_abgate.judge.recorded_turn import Reading
from pytest_abgate.records import ROLES, PairCheck
from pytest_abgate.report.outcomes import of_verdict
from pytest_abgate.report.summarize import summarize
from pytest_abgate.run.turn_check import EpisodeChecker, Frontend
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.wire.streams import decode_events
from tests.support.site import ROOT

SMG = {"kind": "smg", "tool_parser": "glm47_moe", "reasoning_parser": "glm45", "scripted_worker": "builtin"}
GENERATED = {"id", "created", "system_fingerprint"}
A_STACK_S_OWN = {
    "system_fingerprint",
    "service_tier",
    "matched_stop",
    "prompt_tokens_details",
    "completion_tokens_details",
}
REMOVED, NOTHING = object(), object()


def paths_in(value, path=()):
    """Yield the path of each part of a JSON value, with that part."""
    yield path, value
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in parts:
        yield from paths_in(each, (*path, key))


def changed(leaf):
    if isinstance(leaf, bool):
        return not leaf
    return leaf + 1 if isinstance(leaf, int | float) else f"{leaf or ''}x"


def mutations(value):
    """Yield each way to change, remove or add one leaf: its path, what was there, and the whole new value."""
    for path, part in paths_in(value):
        if path in ((), ("engine",)):
            continue  # These two levels are the test's own.
        if isinstance(part, dict):
            edits = [((*path, "added"), "x")]
        elif isinstance(part, list):
            edits = [((*path, len(part)), part[-1] if part else "x")]
        else:
            edits = [(path, changed(part))]
        for place, new in [*edits, (path, REMOVED)]:
            yield place, part if new is REMOVED else NOTHING, edited(value, place, new)


def edited(value, path, new):
    parent = whole = copy.copy(value)
    for key in path[:-1]:
        parent[key] = copy.copy(parent[key])
        parent = parent[key]
    if new is REMOVED:
        del parent[path[-1]]
    elif isinstance(parent, list) and path[-1] == len(parent):
        parent.append(new)
    else:
        parent[path[-1]] = new
    return whole


def as_data(reading):
    """All that an arm did with a turn, as one JSON value."""
    body = reading.exchange.response
    events = [each.data for each in decode_events(body)] if reading.streamed else [body]
    answer = [each if each == "[DONE]" else json.loads(each) for each in events]
    engine = {"prompt": reading.tokens.prompt.tolist(), "settings": reading.tokens.settings}
    return {"engine": engine, "answer": answer}


def as_reading(data, original):
    texts = [each if isinstance(each, str) else json.dumps(each) for each in data.get("answer", ())]
    body = "".join(f"data: {each}\n\n" for each in texts) if original.streamed else "".join(texts)
    engine = data.get("engine", {})
    prompt, settings = array("I", engine.get("prompt", ())), engine.get("settings", {})
    tokens = dataclasses.replace(original.tokens, prompt=prompt, settings=settings)
    return Reading(original.exchange.model_copy(update={"response": body}), original.streamed, tokens)


def sample(data, draws):
    """Take a few mutations of each shape. A stream has hundreds of chunks and a prompt of ids, which are alike."""
    by_shape = {}
    for path, removed, new in mutations(data):
        shape = (*(key for key in path if isinstance(key, str)), len(path), type(removed))
        by_shape.setdefault(shape, []).append((path, removed, new))
    return [each for alike in by_shape.values() for each in draws.sample(alike, min(len(alike), 2))]


def says_nothing(part):
    """Whether a part holds only nulls, space, and what each chunk of a stream repeats."""
    repeated = {*GENERATED, "object", "model", "index", "service_tier", "cached_tokens"}
    leaves = [(path, each) for path, each in paths_in(part) if not isinstance(each, dict | list)]
    return all(each is None or not str(each).strip() or repeated.intersection(path) for path, each in leaves)


def does_not_count(path, removed, new, *, is_one_stack):
    """The closed list of docs/reference/verdict.md."""
    is_a_repeated_event = path[0] == "answer" and len(path) == 2 and new["answer"][-2:] == ["[DONE]"] * 2
    if (
        (removed is not NOTHING and says_nothing(removed))
        or path[-1] in (*GENERATED, "cached_tokens")
        or is_a_repeated_event
    ):
        return True
    return not is_one_stack and bool(A_STACK_S_OWN.intersection(path))


class Replaying:
    """Stands for a frontend, and gives the readings that the real one gave."""

    def __init__(self, readings):
        self.readings = readings

    async def read(self, turn, *, streamed, meaning):
        return self.readings[turn.exchange.request, streamed]


@pytest.mark.parametrize("baseline", ["the same stack", "another stack", "the recording"])
def test_no_change_of_one_leaf_gets_a_green_gate(night, monkeypatch, baseline):
    readings, checkers, read, check = {role: {} for role in ROLES}, [], Frontend.read, EpisodeChecker.check

    async def reading_and_keeping(frontend, turn, *, streamed, meaning):
        kept = await read(frontend, turn, streamed=streamed, meaning=meaning)
        readings[frontend.role][turn.exchange.request, streamed] = kept
        return kept

    with monkeypatch.context() as patch:
        patch.setattr(Frontend, "read", reading_and_keeping)
        patch.setattr(
            EpisodeChecker, "check", lambda checker, episode: checkers.append(checker) or check(checker, episode)
        )
        arms = {"baseline": {"kind": "scripted"} if baseline == "another stack" else SMG, "candidate": SMG}
        leg = {
            "model": "scripted-glm",
            "scripted": True,
            "mode": "shadow",
            "tasks": 1,
            "sampling": {"temperature": 0.7},
        }
        night.run(**leg, **arms)
    records = RunRecords.load(RunFolder(night.run_folder))
    ((_, key), episode), real = next(iter(records.episodes.items())), checkers[0]
    rules = real.rules.model_copy(update={"recording": "night"})

    def is_green(candidate_s):
        frontends = {"candidate": Replaying(candidate_s)}
        if baseline != "the recording":
            frontends["baseline"] = Replaying(readings["baseline"])
        result, _ = asyncio.run(dataclasses.replace(real, frontends=frontends, rules=rules).check(episode))
        records.checks[key] = PairCheck(**key._asdict(), episodes=(result,))
        return of_verdict(summarize(Results(records)), gate=True).status == "passed"

    assert is_green(readings["candidate"])
    draws, tried, unseen = random.Random(23), 0, []
    # The first turn makes a call, and the last one writes a text.
    for which, reading in (*list(readings["candidate"].items())[:2], *list(readings["candidate"].items())[-2:]):
        for path, removed, new in sample(as_data(reading), draws):
            tried += 1
            if is_green(readings["candidate"] | {which: as_reading(new, reading)}) and not does_not_count(
                path, removed, new, is_one_stack=baseline == "the same stack"
            ):
                unseen.append((which[1], path, removed))

    assert not unseen, "\n".join(map(str, unseen))
    assert tried > 300


def test_the_manual_lists_each_field_that_does_not_count():
    from pytest_abgate.judge import fields

    page = (ROOT / "docs/reference/verdict.md").read_text()
    names = {*fields._GENERATED, *fields._CACHE_HITS, *fields._A_STACK_S_OWN}

    assert names >= GENERATED | A_STACK_S_OWN
    assert [name for name in names if f"`{name}`" not in page] == []
