"""The scoring of a night on which both arms played, and whose turns were then put through both frontends."""

import dataclasses
from collections.abc import Sequence

from pytest_abgate.diagnose.catalogue import BUILT_IN_FAULTS
from pytest_abgate.diagnose.cross_check.prompts import PROMPT_CHANGED
from pytest_abgate.diagnose.failed_requests import HTTP_ERROR, TIMEOUT
from pytest_abgate.diagnose.pairs import CHOSE_DIFFERENTLY, OVERFLOW, SAMPLED_DIFFERENTLY, Cause, Pair
from pytest_abgate.records import Manifest
from pytest_abgate.scoring.cause_lines import CauseLine
from pytest_abgate.scoring.checked import Checked
from pytest_abgate.scoring.explanation import explain_conversation
from pytest_abgate.scoring.paired import Paired
from pytest_abgate.scoring.protocol import Details, Evidence, TurnsOf
from pytest_abgate.stats.faults import Excess
from pytest_abgate.stats.verdict import Verdict
from pytest_abgate.summary import VerdictSummary

_FAILED_REQUESTS = (HTTP_ERROR.name, TIMEOUT.name, OVERFLOW)


class CrossChecked(Checked, Paired):
    """The paired scoring, with exact evidence on top: one new defect is a regression, and equivalence shows parity."""

    name = "cross-checked"

    @staticmethod
    def applies_to(manifest: Manifest) -> bool:
        return manifest.rules.cross_check is not None

    def judge_pair(self, pair: Pair, turns_of: TurnsOf) -> Pair:
        pair = super().judge_pair(pair, turns_of)
        return dataclasses.replace(pair, cause=self._exact_cause(pair, pair.cause)) if pair.cause else pair

    def _exact_cause(self, pair: Pair, seen: Cause) -> Cause:
        """Replace the cause that the wire suggests for a loss with the one that the cross-check proves."""
        if pair.check is None or seen.name in _FAILED_REQUESTS:
            return seen
        own = [cause for played_by, _, cause in self.proven_causes(pair) if played_by == "candidate"]
        if own:
            # A misread reply explains more than a changed prompt does.
            return min(own, key=lambda cause: (cause.name == PROMPT_CHANGED.name, cause.turn))
        if pair.check.agrees and seen.name == CHOSE_DIFFERENTLY:
            return Cause(SAMPLED_DIFFERENTLY, seen.turn)
        # A check that the user added may well be about the model itself, so it keeps its name and its advice.
        if pair.check.agrees and seen.name in BUILT_IN_FAULTS:
            return Cause(SAMPLED_DIFFERENTLY, seen.turn, f"both frontends give {seen.name}: {seen.detail}")
        return seen

    def ignored_faults(self, evidence: Evidence) -> list[str]:
        """Also ignore a fault that the leg has accepted. The cross-check would show any new kind of it exactly."""
        result = self.result(evidence.pairs)
        accepted = [] if result.unchecked else [group.fault for group in result.with_status("known")]
        return [*super().ignored_faults(evidence), *accepted]

    def reconsider(self, verdict: Verdict, evidence: Evidence) -> Verdict:
        result = self.result(evidence.pairs)
        state, reasons = verdict.state, list(verdict.reasons)
        shows_parity, agreement = result.parity()
        if proof := result.proof():
            if state == "incomplete":
                reasons.append(f"regression in the partial figures: {proof}")
            else:
                reasons = [*reasons, proof] if state == "regression" else [proof]
                state = "regression"
        elif state == "inconclusive" and shows_parity and not verdict.is_doubtful:
            state, reasons = "parity", [agreement, f"so it is by chance that {reasons[0]}"]
        elif state != "incomplete":
            reasons.append(agreement if state == "inconclusive" and not shows_parity else result.agreement())
        return verdict.model_copy(update={"state": state, "reasons": tuple(reasons)})

    def causes(self, evidence: Evidence, excess: Sequence[Excess]) -> list[CauseLine]:
        return self.result(evidence.pairs).causes(self.advice, seen=super().causes(evidence, excess))

    def verdict(self, evidence: Evidence) -> VerdictSummary:
        verdict = super().verdict(evidence)
        return verdict.model_copy(update={"findings": (*verdict.findings, *self.result(evidence.pairs).findings())})

    def explanation(self, pair: Pair, details: Details) -> list[str]:
        return [*explain_conversation(pair, self.manifest, self.advice), *super().explanation(pair, details)]
