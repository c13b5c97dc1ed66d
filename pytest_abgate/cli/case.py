"""`abgate case RUN NODE_ID [--turn N] [--shrink]` prints a recorded turn as a conformance case."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import remark
from pytest_abgate.cli.saved_pair import find_pair, open_results
from pytest_abgate.errors import InputError
from pytest_abgate.judge.prompts import PROMPT_CHANGED
from pytest_abgate.judge.recorded_turn import TurnCheck
from pytest_abgate.records import Difference, Episode, Manifest, Reply, Role, TurnDetail, other, slug
from pytest_abgate.report.toml import as_toml
from pytest_abgate.resolve.request import LegRequest
from pytest_abgate.run.case_runner import CaseRunner, Defect, with_arms
from pytest_abgate.run.cross_check.decoder import decoder_for
from pytest_abgate.store.recording import Recording
from pytest_abgate.store.writer import RUNS, new_folder
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.suites.conformance.from_turn import case_table, table_of
from pytest_abgate.suites.conformance.preparation import UnplayableError
from pytest_abgate.verdict.pairs import Pair

_LONGEST_NAME = 31
_NOT_OF_THE_REPLY = (PROMPT_CHANGED.name, "settings_differ", "protocol_violation", "reply_differs")


def run(arguments: argparse.Namespace) -> int:
    results = open_results(arguments.run)
    pair = results.pair(find_pair(results, arguments.node))
    recording = Recording.open(Path(arguments.run).expanduser())
    episodes = [each for each in recording.episodes(pair.key) if arguments.arm in (None, each.arm)]
    if not episodes:
        raise InputError(f"{pair.key} has no recorded episode of the {arguments.arm or 'arms'}.")
    episode, number = _choose(pair, episodes, arguments.turn)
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
    print(as_toml("case", table))
    return 0


def _request(arguments: argparse.Namespace, manifest: Manifest) -> LegRequest:
    """The run's own leg, with what this command line changes."""
    own = LegRequest.of_rerun(manifest.rerun)
    file = Path(arguments.legs_file).expanduser().absolute() if arguments.legs_file else own.file
    return LegRequest(file, own.name, (*own.overrides, *arguments.leg_set))


def _shrunk(table: dict[str, Any], request: LegRequest, differences: Sequence[Difference]) -> dict[str, Any]:
    """Shrink a case on the leg's arms as they are now. Of several defects, it keeps one that the run saw."""
    resolved, case = leg.load_for_cases(request), Case.model_validate(table)
    seen = {(each.arm, each.fault) for each in differences}

    def rank(defect: Defect) -> tuple[bool, ...]:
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

    leg.run_until_signal(with_arms(resolved, new_folder(Path.cwd() / RUNS / request.name / "shrink"), remark, shrink))
    return table


def _differences(pair: Pair, played_by: Role) -> list[Difference]:
    episodes = pair.check.episodes if pair.check else ()
    return [each for episode in episodes if episode.played_by == played_by for each in episode.differences]


def _choose(pair: Pair, episodes: Sequence[Episode], number: int | None) -> tuple[Episode, int]:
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
        raise InputError(f"the {episode.arm}'s episode of {episode.key} has only {len(turns)} turn(s).")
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
