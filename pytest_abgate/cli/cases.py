"""The subcommands that write entries for a `cases` file: `case`, `explore` and `known`."""

import argparse
import hashlib
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import remark
from pytest_abgate.cli.results import find_pair, open_results
from pytest_abgate.errors import InputError, counted, require_extra
from pytest_abgate.judge.prompts import PROMPT_CHANGED
from pytest_abgate.judge.recorded_turn import TurnCheck
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.records import Cases, Difference, Episode, Manifest, Reply, Role, TurnDetail, other, slug
from pytest_abgate.report.text import one_line, printable
from pytest_abgate.run.cross_check import decoder_for
from pytest_abgate.run.exploration import CaseRunner, Discovery, Exploration, ShownDefect, with_arms
from pytest_abgate.store.recording import Recording
from pytest_abgate.store.writer import RUNS, new_folder
from pytest_abgate.suites.conformance.case import Case, read_cases
from pytest_abgate.suites.conformance.preparation import UnplayableError
from pytest_abgate.suites.conformance.shrinking import case_table, table_of
from pytest_abgate.verdict.ledger import Instance, Ledger, places_of
from pytest_abgate.verdict.pairs import Pair

_LONGEST_NAME = 31
_NOT_OF_THE_REPLY = (PROMPT_CHANGED.name, "settings_differ", "protocol_violation", "reply_differs")


def run_case(arguments: argparse.Namespace) -> int:
    results = open_results(arguments.run)
    pair = results.pair(find_pair(results, arguments.node))
    recording = Recording.open(Path(arguments.run).expanduser())
    episodes = [each for each in recording.episodes(pair.key) if arguments.arm in (None, each.arm)]
    if not episodes:
        raise InputError(f"{pair.key} has no recorded episode of the {arguments.arm or 'arms'}.")
    episode, number = _choose_turn(pair, episodes, arguments.turn)
    turn = _read_turn(recording, episode, number)
    differences = [each for each in _differences(pair, episode.arm) if number in each.turns]
    details = [
        each for each in results.records.details_of(pair.key) if (each.played_by, each.turn) == (episode.arm, number)
    ]
    expected = _right_reply(turn, episode.arm, differences, details)
    ending = f"-t{pair.key.trial}-turn{number}"
    name = slug(f"{pair.key.domain}-{pair.key.task}")[: _LONGEST_NAME - len(ending)] + ending
    table = case_table(name, turn, expected)
    if arguments.shrink:
        table = _shrunk(table, _request(arguments, results.manifest), differences)
    print(_as_toml("case", table))
    return 0


def _request(arguments: argparse.Namespace, manifest: Manifest) -> LegRequest:
    """The run's own leg, with what this command line changes."""
    own = LegRequest.of_rerun(manifest.rerun)
    file = Path(arguments.legs_file).expanduser().absolute() if arguments.legs_file else own.file
    return LegRequest(file, own.name, (*own.overrides, *arguments.leg_set))


def _shrunk(table: dict[str, Any], request: LegRequest, differences: Sequence[Difference]) -> dict[str, Any]:
    """Shrink a case on the leg's arms as they are now. Of several defects, it keeps one that the run saw."""
    plan, case = leg.load_for_cases(request), Case.model_validate(table)
    seen = {(each.arm, each.fault) for each in differences}

    def rank(defect: ShownDefect) -> tuple[bool, ...]:
        return (defect.arm, defect.fault) not in seen, defect.fault == PROMPT_CHANGED.name, defect.arm != "candidate"

    async def shrink(runner: CaseRunner) -> None:
        nonlocal table
        try:
            defects = await runner.defects(case)
        except UnplayableError as error:
            raise InputError(f"the turn cannot be shrunk, since {error}. Leave --shrink out.") from None
        if not defects:
            remark("the arms show no defect on this turn, so its case is left as it is")
            return
        defect = min(defects, key=rank)
        remark(f"shrinking the {defect.arm}'s {defect}")
        table = table_of(await runner.shrink(case, defect))

    leg.run_until_signal(with_arms(plan, new_folder(Path.cwd() / RUNS / request.name / "shrink"), remark, shrink))
    return table


def _differences(pair: Pair, played_by: Role) -> list[Difference]:
    episodes = pair.check.episodes if pair.check else ()
    return [each for episode in episodes if episode.played_by == played_by for each in episode.differences]


def _choose_turn(pair: Pair, episodes: Sequence[Episode], number: int | None) -> tuple[Episode, int]:
    """Choose the episode and the turn: the candidate's first defect, or else any difference, or where the arms part."""
    places = [
        (each.arm != "candidate", each.fault == PROMPT_CHANGED.name, turn, index)
        for index, episode in enumerate(episodes)
        for each in _differences(pair, episode.arm)
        for turn in each.turns
        if number in (None, turn)
    ]
    if places:
        *_, turn, index = min(places)
        return episodes[index], turn
    if number is None and pair.divergence is None:
        raise InputError(f"the arms do not differ on {pair.key}. Name one of its turns with --turn.")
    number = number or (pair.divergence.turn if pair.divergence else 1)
    return next((each for each in reversed(episodes) if each.turns >= number), episodes[-1]), number


def _read_turn(recording: Recording, episode: Episode, number: int) -> TurnCheck:
    turns, kept = recording.turns(episode), recording.model_folder(episode.arm)
    if turns is None or kept is None:
        raise InputError(f"the recording of {episode.key} is missing or damaged.")
    if number > len(turns):
        raise InputError(f"the {episode.arm}'s episode of {episode.key} has only {counted(len(turns), 'turn')}.")
    _, exchange, tokens = turns[number - 1]
    if tokens is None:
        raise InputError(f"turn {number} of the {episode.arm}'s episode has no recorded tokens. Name another --turn.")
    try:
        return TurnCheck(exchange, tokens, decoder_for(kept))
    except ValueError as error:
        raise InputError(f"{error}.") from None


def _right_reply(
    turn: TurnCheck, played_by: Role, differences: Sequence[Difference], details: Sequence[TurnDetail]
) -> Reply | None:
    """Find a reading that is not at fault. Return None if the readings differ and no one of them is plainly right."""
    in_reply = [each for each in differences if each.fault not in _NOT_OF_THE_REPLY]
    at_fault = {each.arm for each in in_reply}
    if None in at_fault or len(at_fault) > 1 or any(each.shared for each in in_reply):
        return None
    if played_by not in at_fault:
        return turn.as_recorded.reply
    replies = [detail.whole.get(other(played_by)) for detail in details]
    return next((reply for reply in replies if isinstance(reply, Reply)), None)


def run_explore(arguments: argparse.Namespace) -> int:
    require_extra("explore", "hypothesis", "`abgate explore`")
    plan = leg.load_for_cases(leg.request(arguments, arguments.name))
    out = Path(arguments.out).expanduser() if arguments.out else None
    if out:
        _append(out, "")
    taken = {case.name for case in read_cases(out).case}
    seed = random.randrange(1_000_000) if arguments.seed is None else arguments.seed

    def discovered(found: Discovery) -> None:
        name = _discovery_name(found)
        remark(f"{found.defect} ({found.detail}); its case is {name}")
        entry = f"# {one_line(str(found.defect))}\n{_as_toml('case', table_of(found.case) | {'name': name})}"
        if out is None:
            print(entry, flush=True)
        elif name not in taken:
            _append(out, f"\n{entry}")

    folder = new_folder(Path.cwd() / RUNS / plan.leg.name / "explore")
    exploration = Exploration(plan, seed, arguments.seconds, folder, discovered)
    remark(f"exploring for {arguments.seconds} s once the arms are up, with --seed {seed}")
    leg.run_until_signal(with_arms(plan, folder, remark, exploration.run))
    skipped = f", and {exploration.skipped} that the model could not write" if exploration.skipped else ""
    found = counted(len(exploration.defects), "new defect")
    remark(f"{found} of the candidate in {counted(exploration.played, 'case')}{skipped}")
    if exploration.defects:
        return 1
    return 0 if exploration.played else 2


def _discovery_name(found: Discovery) -> str:
    """Name a case after its defect. The hash keeps the cases of several explorations apart in one file."""
    digest = hashlib.sha256(f"{found.defect}{found.case.model_dump_json()}".encode()).hexdigest()[:6]
    is_in_words = re.fullmatch("[a-z ]+", found.defect.kind or "")
    words = is_in_words[0].replace(" ", "-") if is_in_words else found.defect.fault
    return f"{words[:24]}-{digest}"


def _append(file: Path, text: str) -> None:
    """Add to a file of cases, so that neither its own cases nor ours are lost if the search is interrupted."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a", encoding="utf-8") as opened:
            opened.write(text)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}.") from None


def run_known(arguments: argparse.Namespace) -> int:
    results = open_results(arguments.run)
    if (ledger := results.ledger()) is None:
        raise InputError(
            f"{arguments.run} has no exact evidence, since it is no conformance run and had no cross-check. "
            "To accept a fault that is only counted, name it in known_faults."
        )
    entries = [_as_toml("known", entry) for entry in _known_entries(ledger, results.manifest.rules.cases)]
    print("\n".join(entries) if entries else "# The candidate has no defect of its own in this run.")
    return 0


def _known_entries(ledger: Ledger, cases: Cases | None) -> Iterator[dict[str, object]]:
    """Yield an entry for each kind of defect, and each set of conditions that was enough to bring it about."""
    by_kind: dict[tuple[str, str | None], list[Instance]] = {}
    for group in (*ledger.regressions, *ledger.changes, *ledger.with_status("known")):
        by_kind.setdefault((group.fault, group.kind), []).extend(group.instances)
    for (fault, kind), instances in by_kind.items():
        triggers = dict.fromkeys(each.trigger for each in instances)
        for trigger in (each for each in triggers if not any(set(wider) < set(each) for wider in triggers)):
            covered = [each for each in instances if set(trigger) <= set(each.trigger)]
            entry: dict[str, object] = {"fault": fault, **({"kind": kind} if kind else {}), "trigger": list(trigger)}
            entry |= _extent(fault, covered, ledger.turns, cases)
            yield entry | {"reason": f"First seen at {covered[0].key}: {covered[0].detail}"}


def _extent(fault: str, instances: Sequence[Instance], turns: int, cases: Cases | None) -> dict[str, object]:
    """Conformance plays the same tests each time, so its entry lists them. A night's defect strikes other turns."""
    share = len(places_of(instances)) / max(turns, len(cases.with_prompts) if cases else 0)
    rate = min(math.ceil(share * 10_000) / 10_000, 1.0)
    if cases is None or rate > 0.5:
        return {"rate": rate}
    # A prompt's kind is the exact difference, and how often it shows depends only on the requests.
    tests = list(dict.fromkeys(each.key.task for each in instances))
    return {"rate": 1.0 if fault == PROMPT_CHANGED.name else rate, "case": tests}


def _as_toml(table: str, entry: Mapping[str, Any]) -> str:
    """Write one `[[table]]`. A list of tables in it becomes `[[table.key]]`.

    Whatever could act on a terminal or a workflow is written as an escape, which TOML reads back as it was.
    """
    nested = {
        key: value for key, value in entry.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    plain = tomli_w.dumps({key: value for key, value in entry.items() if key not in nested})
    safe = "".join(char if printable(char) == char else f"\\u{ord(char):04x}" for char in plain)
    blocks = [f"[[{table}]]\n" + re.sub(r"##\[", r"#\\u0023[", safe)]
    blocks += [_as_toml(f"{table}.{key}", each) for key, tables in nested.items() for each in tables]
    return "\n".join(blocks)
