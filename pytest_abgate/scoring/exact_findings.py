"""The findings of a conformance run: what is worth a look, but decides nothing."""

from collections.abc import Callable, Iterator, Sequence

from pytest_abgate.diagnose.failed_requests import CONNECTION_ERROR
from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.records import Cases, Episode, Fault, Manifest

_SHOWN = 5


def of_known_entries(pairs: Sequence[Pair], cases: Cases) -> Iterator[str]:
    """Report the known failures that pass now, or that match no test."""
    differing = {pair.key.task for pair in pairs if pair.key.task in cases.open and pair.divergence}
    passed = {pair.key.task for pair in pairs if pair.reward("candidate") == 1 and not pair.cause} - differing
    # An entry that names no case may be meant for the cross-check, which reads the same file.
    for known in (each for each in cases.known if each.pattern):
        passing = [case for case in known.cases if case in passed]
        if not known.cases:
            yield f'the known failure "{known.pattern}" matches no test. Correct it, or remove it'
        elif len(passing) == len(known.cases):
            yield f'mended: the known failure "{known.pattern}" passes now. Remove it'
        elif passing:
            yield f'mended in part: of the known failure "{known.pattern}", these pass: {", ".join(passing)}'


def of_inputs(pairs: Sequence[Pair], is_a_finding: Callable[[Pair, Fault], bool]) -> Iterator[str]:
    """Describe the commonest differences in what the two engines got, where those are no defects."""
    groups: dict[tuple[str, str | None], list[tuple[Pair, Fault]]] = {}
    for pair in pairs:
        for fault in (each.fault for each in pair.sightings["candidate"]):
            if is_a_finding(pair, fault) and fault.name != CONNECTION_ERROR.name:
                groups.setdefault((fault.name, fault.kind), []).append((pair, fault))
    for seen in sorted(groups.values(), key=len, reverse=True)[:_SHOWN]:
        pair, fault = seen[0]
        yield f"{fault.name}: {len(seen)} test(s); first at {pair.key}: {fault.detail}"


def of_gaps(pairs: Sequence[Pair], manifest: Manifest) -> Iterator[str]:
    """Report the tests that proved less than they should: the flaky, the skipped, and those without prompts."""
    for role in manifest.roles:
        episodes = [each for pair in pairs if (each := pair.episode(role))]
        if flaky := [(each.key, each.flaky) for each in episodes if each.flaky]:
            key, fault = flaky[0]
            yield (
                f"flaky: {manifest.arm(role).name} failed {len(flaky)} test(s) once and then passed; "
                f"first at {key}, with {fault.name}: {fault.detail}"
            )
    skipped: dict[str, list[Pair]] = {}
    for pair in (each for each in pairs if each.outcome == "skipped"):
        skipped.setdefault(why_skipped(pair, manifest), []).append(pair)
    for reason, group in skipped.items():
        yield f"skipped: {len(group)} test(s), since {reason}; first at {group[0].key}"
    due = set(manifest.rules.cases.with_prompts if manifest.rules.cases and manifest.baseline else ())
    answered = [pair for pair in pairs if _answered(pair.baseline) and _answered(pair.candidate)]
    if blind := [pair for pair in answered if pair.key.task in due and not pair.has_prompts]:
        yield f"prompts were not compared in {len(blind)} test(s), where an arm gave none; first at {blind[0].key}"


def _answered(episode: Episode | None) -> bool:
    return episode is not None and episode.reward is not None and episode.agent.calls > 0


def why_skipped(pair: Pair, manifest: Manifest) -> str:
    reasons = {role: each.cause for role in manifest.roles if (each := pair.episode(role)) and each.blame == "skipped"}
    role, reason = list(reasons.items())[-1]
    return str(reason) if len(reasons) == len(manifest.roles) else f"on {manifest.arm(role).name}, {reason}"
