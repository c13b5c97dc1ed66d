"""Recognises a run that has scores, but has measured nothing. Such a run is incomplete under every scoring."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.diagnose.signs import Signs
from pytest_abgate.records import ROLES, Manifest, Role
from pytest_abgate.stats.scores import Comparison
from pytest_abgate.stats.verdict import all_zero_gap


def nothing_measured(manifest: Manifest, pairs: Sequence[Pair], comparison: Comparison) -> dict[str, Sequence[Role]]:
    """Each reason why the run has measured nothing, with the arms that it is about."""
    reference = manifest.roles[0]
    signs = [pair.signs[reference] for pair in pairs if reference in pair.signs]
    reasons: dict[str, Sequence[Role]] = dict.fromkeys(broken_reference(reference, signs, "episodes"), (reference,))
    if manifest.players == ROLES:
        reasons |= dict.fromkeys(all_zero_gap(comparison, manifest.rules.all_zero_from), manifest.roles)
    return reasons | dict.fromkeys(_plainest_case_failed(manifest, pairs), manifest.roles)


def broken_reference(role: Role, signs: Sequence[Signs], unit: str) -> Iterator[str]:
    """Say why the baseline, or a lone candidate, gives nothing to go by. `unit` names what each of `signs` is from."""
    errors = Counter(each.failed_request for each in signs if each.failed_request)
    if 2 * errors.total() > len(signs):
        (commonest, _), *_ = errors.most_common(1)
        yield f"nothing was measured: the {role} failed {errors.total()} of {len(signs)} {unit}, with {commonest}"
    unparsed = next((each.unparsed_call for each in signs if each.unparsed_call), None)
    if unparsed and not any(each.returned_a_call for each in signs):
        yield (
            f"nothing was measured: the {role} never returned a call, although its model wrote some ({unparsed}). "
            "Check its tool-call and reasoning parsers"
        )


def _plainest_case_failed(manifest: Manifest, pairs: Sequence[Pair]) -> Iterator[str]:
    if (cases := manifest.rules.cases) is None:
        return
    for pair in pairs:
        if pair.key.task == cases.plainest and all(pair.reward(role) == 0 for role in manifest.roles):
            seen = next((f" ({each.fault.detail})" for each in pair.sightings["candidate"]), "")
            yield f"nothing was measured: every arm fails the plainest call{seen}. Check the parsers and script.family"
