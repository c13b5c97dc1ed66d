"""Gives each pair its outcome, by all that is known of it: its rewards, its turns, and its cross-check."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS, catalogue_of
from pytest_abgate.judge.comparison import Basis, basis_of_a_case, judge
from pytest_abgate.judge.contract import CONNECTION_ERROR, HTTP_ERROR, TIMEOUT
from pytest_abgate.judge.prompts import PROMPT_CHANGED
from pytest_abgate.judge.turns import signs_of
from pytest_abgate.records import ROLES, Cases, Difference, Episode, Fault, Manifest, PairKey, Request, Role, Turn
from pytest_abgate.verdict import pairs as p
from pytest_abgate.verdict import speed
from pytest_abgate.verdict.decision import scoring_of
from pytest_abgate.verdict.known import KnownEntries
from pytest_abgate.verdict.ledger import Ledger, regressing_statuses, status_of
from pytest_abgate.verdict.logprobs import EngineCheck
from pytest_abgate.verdict.pairs import Cause, FaultAtTurn, Pair, Seen
from pytest_abgate.verdict.run_records import RunRecords

TurnsOf = Callable[[Episode], Sequence[Turn] | None]
"""Gives an episode's turns, or None if its transcript cannot be read."""
_FAILED_REQUESTS = (HTTP_ERROR.name, TIMEOUT.name, p.OVERFLOW)


class PairJudge:
    """Judges the complete pairs of one run. It needs only the manifest, so a saved run opens without its suite."""

    def __init__(self, manifest: Manifest, turns_of: TurnsOf) -> None:
        self._manifest, self._turns_of, self._known = manifest, turns_of, KnownEntries(manifest)
        self._harmless = [name for name, each in catalogue_of(manifest.rules).items() if each.harmless_to_scores]
        self._held_against = (*regressing_statuses(manifest), "changed", "known")

    def judge(self, pair: Pair) -> Pair:
        """Judge a pair that so far holds only its episodes and its cross-check."""
        rules = self._manifest.rules
        if rules.requests:
            return self._as_a_request(self.with_its_check(pair))
        if rules.idle:
            return self._by_its_check(self._with_the_baseline_s_faults(pair))
        assert pair.candidate is not None
        if not rules.cases and any(each and each.blame == "skipped" for each in (pair.baseline, pair.candidate)):
            return dataclasses.replace(pair, ruling="skipped")
        if rules.speed and pair.baseline:
            return speed.judged(pair, self._manifest)
        if rules.cases and (pair.baseline or rules.strict):
            return self._as_a_case(pair, rules.cases)
        judged = self.with_its_check(
            dataclasses.replace(self._by_its_turns(pair.baseline, pair.candidate), check=pair.check)
        )
        return dataclasses.replace(judged, cause=self._exact_cause(judged, judged.cause)) if judged.cause else judged

    def _by_its_turns(self, baseline: Episode | None, candidate: Episode) -> Pair:
        baseline_turns, candidate_turns = self._turns_of(baseline) if baseline else (), self._turns_of(candidate)
        if baseline_turns is None or candidate_turns is None:
            return p.without_detail(baseline, candidate)
        if baseline is None:
            return p.diagnose_alone(candidate, candidate_turns)
        return p.diagnose(baseline, candidate, (baseline_turns, candidate_turns), self._harmless)

    def _seen(self, pair: Pair, played_by: Role | None, differences: Iterable[Difference]) -> tuple[Seen, ...]:
        return tuple(
            Seen(played_by, each, status_of(each, pair.key, self._manifest, self._known)) for each in differences
        )

    def with_its_check(self, pair: Pair) -> Pair:
        """Add what the cross-check found. That counts even in a pair which has no score, or has unchecked turns."""
        episodes = pair.check.episodes if pair.check else ()
        seen = tuple(one for each in episodes for one in self._seen(pair, each.played_by, each.differences))
        return dataclasses.replace(pair, differences=seen) if seen else pair

    def _worst(self, differences: Iterable[Seen]) -> Seen | None:
        """Choose what counts most against the candidate. A misread reply explains more than a changed prompt does."""

        def rank(seen: Seen) -> tuple[int, bool, int]:
            difference = seen.difference
            return self._held_against.index(seen.status), difference.fault == PROMPT_CHANGED.name, difference.turns[0]

        return min((each for each in differences if each.status in self._held_against), key=rank, default=None)

    def _exact_cause(self, pair: Pair, seen: Cause) -> Cause:
        """Replace the cause that the wire suggests for a loss with the one that the cross-check shows."""
        if pair.check is None or seen.name in _FAILED_REQUESTS:
            return seen
        own = [each for each in pair.differences if each.played_by == "candidate"]
        if worst := self._worst(each for each in own if each.difference.arm) or self._worst(own):
            return worst.as_cause()
        if pair.check.agrees and seen.name == p.CHOSE_DIFFERENTLY:
            return Cause(p.SAMPLED_DIFFERENTLY, seen.turn)
        # A check that the user added may well be about the model itself, so it keeps its name and its advice.
        if pair.check.agrees and seen.name in BUILT_IN_FAULTS:
            return Cause(p.SAMPLED_DIFFERENTLY, seen.turn, f"both frontends give {seen.name}: {seen.detail}")
        return seen

    def _with_the_baseline_s_faults(self, pair: Pair) -> Pair:
        """Add what the wire showed in a shadow run, in which only the baseline played."""
        if pair.baseline is None:
            return pair
        turns = self._turns_of(pair.baseline)
        return dataclasses.replace(
            pair,
            sightings={"baseline": p.faults_in(turns or ()), "candidate": ()},
            signs={"baseline": signs_of(turns or ())},
            damaged=turns is None,
        )

    def _by_its_check(self, pair: Pair) -> Pair:
        pair = self.with_its_check(pair)
        return self._lost_to_the_worst(pair) or dataclasses.replace(pair, ruling="even", status="exact")

    def _as_a_request(self, pair: Pair) -> Pair:
        """Judge a request of the user's by its cross-check and, where real arms got it, by their statuses."""
        baseline, candidate, refusal = pair.baseline, pair.candidate, None
        if baseline and candidate:
            their_turn, our_turn = self._first_turn(baseline), self._first_turn(candidate)
            pair = dataclasses.replace(
                pair, sightings={"baseline": _connection_errors(their_turn), "candidate": _connection_errors(our_turn)}
            )
            theirs, ours = _status(baseline, their_turn), _status(candidate, our_turn)
            has_shown = any(
                each.difference.fault == HTTP_ERROR.name and each.status != "shared" for each in pair.differences
            )
            if theirs != ours and not has_shown:
                kind, detail = f"the status is {ours}, not {theirs}", candidate.cause or baseline.cause
                fault = Fault(name=HTTP_ERROR.name, kind=kind, detail=detail or kind)
                seen = self._seen(pair, "candidate", [_difference(fault, "candidate" if theirs == "200" else None)])
                pair = dataclasses.replace(pair, differences=(*pair.differences, *seen))
            elif ours != "200":
                refusal = candidate.cause or ours
        elif pair.check and all(each.refused == each.turns for each in pair.check.episodes):
            refusal = next((each.difference.detail for each in pair.differences), "an error")
        even = dataclasses.replace(pair, ruling="even", status=p.REFUSED if refusal else "exact", refusal=refusal)
        return self._lost_to_the_worst(pair) or even

    def _first_turn(self, episode: Episode) -> Turn:
        """An episode's first turn, or an empty one if it has none that can be read."""
        turns = self._turns_of(episode)
        return turns[0] if turns else Turn()

    def _lost_to_the_worst(self, pair: Pair) -> Pair | None:
        if (worst := self._worst(pair.differences)) is None:
            return None
        status = "new" if worst.status == "shared" else worst.status
        return dataclasses.replace(pair, ruling="lost", cause=worst.as_cause(), status=status)

    def _as_a_case(self, pair: Pair, cases: Cases) -> Pair:
        """Judge a conformance test, in which both arms read the same known output."""
        baseline, candidate = pair.baseline, pair.candidate
        assert candidate is not None
        if "skipped" in (candidate.blame, baseline and baseline.blame):
            return self._as_a_skipped_case(pair, cases)
        judged = dataclasses.replace(self._by_its_turns(baseline, candidate), cause=None)
        theirs, ours = self._only_turn(baseline), self._only_turn(candidate)
        if ours and (theirs or not baseline):
            judged = self._with_differences(judged, theirs, ours, cases)
        elif not candidate.reward:
            lost = Difference(fault=p.DAMAGED, kind="", detail="", arm="candidate", turns=(1,))
            judged = dataclasses.replace(judged, differences=self._seen(pair, None, [lost]))
        return self._lost_to_the_worst(judged) or self._as_a_passed_case(judged, cases)

    def _as_a_passed_case(self, pair: Pair, cases: Cases) -> Pair:
        if pair.outcome in ("both 0", "lost"):
            return dataclasses.replace(pair, ruling="both 0", status="both fail")
        if pair.outcome == "won":
            return dataclasses.replace(pair, status="only the baseline fails")
        if any(each and each.flaky for each in (pair.baseline, pair.candidate)):
            return dataclasses.replace(pair, status="flaky")
        return dataclasses.replace(pair, status="arms agree" if pair.key.task in cases.open else "exact")

    def _as_a_skipped_case(self, pair: Pair, cases: Cases) -> Pair:
        """Judge a test that an arm could not play. If only that arm is the reason, then the arms differ."""
        baseline, candidate = pair.baseline, pair.candidate
        assert candidate is not None
        theirs, ours = self._only_turn(baseline), self._only_turn(candidate)
        skipped = dataclasses.replace(pair, ruling="skipped", status="skipped")
        reasons = theirs.faults if theirs and baseline and baseline.blame == "skipped" else ()
        if ours is None or (baseline and baseline.skips_its_pair):
            return skipped
        if candidate.blame == "skipped" and (baseline is None or baseline.blame == "skipped"):
            return dataclasses.replace(skipped, no_arm_serves_it=any(each.part == "status" for each in ours.faults))
        if candidate.blame == "skipped":
            found = [_difference(each, "candidate" if each.name == HTTP_ERROR.name else None) for each in ours.faults]
        else:
            found = [each.as_difference(1) for each in judge(None, ours, self._basis(pair, cases))]
            # An API that only the candidate serves is no change for the worse, but another grammar may be.
            found += [_difference(each, None, "only on the baseline, ") for each in reasons if each.part == "settings"]
        sightings: p.Sightings = {"baseline": (), "candidate": p.faults_in([ours])}
        judged = dataclasses.replace(pair, sightings=sightings, differences=self._seen(pair, None, found))
        return self._lost_to_the_worst(judged) or skipped

    def _only_turn(self, episode: Episode | None) -> Turn | None:
        turns = self._turns_of(episode) if episode else None
        return next((turn for turn in turns or () if turn.exact or turn.error), None)

    def _basis(self, pair: Pair, cases: Cases) -> Basis:
        baseline, candidate = self._manifest.baseline, self._manifest.candidate
        if cases.of_a_running_server:
            return Basis(Request(tools=None), is_expected=True, is_scripted=True)
        is_open = pair.key.task in cases.open
        return basis_of_a_case(
            baseline.kind if baseline else None, candidate.kind, is_open=is_open, on_purpose=cases.prompts_may_differ
        )

    def _with_differences(self, pair: Pair, theirs: Turn | None, ours: Turn, cases: Cases) -> Pair:
        basis = self._basis(pair, cases)
        if theirs and basis.is_scripted and pair.key.task in cases.in_other_apis:
            theirs = theirs.model_copy(update={"document": None})  # The scripted arm answers in chat's fields.
        if theirs and ours.status is None and pair.key.task in cases.in_other_apis:
            theirs = theirs.model_copy(update={"engine": None})  # Such a turn lacks the prompt that chat gave.
        findings = judge(theirs, ours, basis)
        shown = {(each.fault.name, each.fault.kind) for each in pair.sightings["candidate"]}
        proven = [each.fault for each in findings if each.arm == "candidate"]
        more = [FaultAtTurn(1, fault) for fault in proven if (fault.name, fault.kind) not in shown]
        has_no_prompt = bool(theirs and theirs.engine and theirs.engine.prompt is None and ours.engine and ours.reply)
        return dataclasses.replace(
            pair,
            sightings={**pair.sightings, "candidate": (*pair.sightings["candidate"], *more)},
            differences=self._seen(pair, None, (each.as_difference(1) for each in findings)),
            baseline_has_no_prompt=basis.is_scripted and has_no_prompt and pair.key.task in cases.with_prompts,
        )


def _status(episode: Episode, turn: Turn) -> str:
    """The status of an episode's one request, or else what came in its place."""
    if episode.reward and not turn.error:
        return "200"
    return str(turn.status) if turn.status and turn.status != 200 else "an answer without a reply"


def _connection_errors(turn: Turn) -> tuple[FaultAtTurn, ...]:
    return tuple(each for each in p.faults_in([turn]) if each.fault.name == CONNECTION_ERROR.name)


def _difference(fault: Fault, arm: Role | None, lead: str = "") -> Difference:
    return Difference(fault=fault.name, kind=f"{lead}{fault.kind}", detail=fault.detail, arm=arm, turns=(1,))


class Results:
    """The records of a run, with each pair judged once."""

    def __init__(self, records: RunRecords) -> None:
        self.records = records
        self._judge = PairJudge(records.manifest, records.turns)
        self._judged: dict[PairKey, Pair] = {}

    @functools.cached_property
    def engine_check(self) -> EngineCheck | None:
        """The run's logprobs, if it has any. They are judged together, so ask only once the results are final."""
        return EngineCheck(self.records) if self.manifest.rules.logprobs else None

    @property
    def manifest(self) -> Manifest:
        return self.records.manifest

    def pair(self, key: PairKey) -> Pair:
        """Return one pair. It is judged once it is complete, and again only when its cross-check comes in."""
        check, judged = self.records.check(key), self._judged.get(key)
        if judged is None or judged.check is not check:
            baseline, candidate = (self.records.episodes.get((role, key)) for role in ROLES)
            pair = Pair(key, baseline, candidate, check=check)
            if not self.records.is_complete(key):
                return self._judge.with_its_check(pair)
            judge = self.engine_check.judged if self.engine_check else self._judge.judge
            judged = self._judged[key] = judge(pair)
        return judged

    def pairs(self) -> list[Pair]:
        """All pairs, in the leg's order."""
        return [self.pair(key) for key in self.manifest.pairs]

    def ledger(self) -> Ledger | None:
        """The run's defects, or None if it has no exact evidence."""
        is_exact = self.manifest.rules.cross_check or scoring_of(self.manifest) in ("exact", "requests")
        return Ledger(self.manifest, self.pairs()) if is_exact else None
