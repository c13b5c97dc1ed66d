"""Puts the results of the logprobs suite into words: where the engines differ, by how much, and on which tokens."""

import json
from collections.abc import Iterator, Mapping

from pytest_abgate.records import Manifest, PairKey
from pytest_abgate.stats.divergence import FEWEST_REQUESTS, TIMES_THE_NOISE
from pytest_abgate.verdict.logprobs import EngineCheck, Measured, worst_tokens
from pytest_abgate.verdict.summary import LogprobDomain, LogprobSummary, Summary, WorstToken

_SUBJECTS = {
    "short": "short prompts",
    "long": "long prompts",
    "cached": "cached prompts",
    "batched": "batched requests",
    "sampler": "the sampler's requests",
}
_NOT_TESTED = {
    "cached": "only {met} of {requests} requests were shown to hit the prefix cache. Turn that on, or leave cached out",
    "batched": "only {met} of {requests} requests were shown to run beside others. Allow that, or leave batched out",
    "sampler": "the model had a choice at too few tokens. Raise tasks or osl",
}
_STATES = {"over": "differs", "under": "within the limit", "unclear": "unclear"}


def figure(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.2g}"


def _subject(name: str) -> str:
    return _SUBJECTS.get(name, name)


def _kl(domain: LogprobDomain) -> str:
    return f"KL {figure(domain.kl)}, against noise of {figure(domain.noise)}"


def differences(check: EngineCheck) -> Iterator[str]:
    """Yield a sentence for each domain that is over its limit."""
    for name, domain in check.in_state("over").items():
        failed = [each for each in domain.sampler if each.fails]
        for each in failed:
            how = "less likely" if (each.z or 0) > 0 else "likelier"
            yield f"the sampler does not draw as asked: with {each.asked}, its tokens are {how} (z = {each.z:+.1f})"
        if not failed:
            yield f"{_subject(name)} differ: {_kl(domain)}"


def the_other_domains(check: EngineCheck) -> Iterator[str]:
    """Say which domains are within their limit, and why any other cannot be told."""
    for name, domain in check.in_state("unclear").items():
        yield _why_unclear(name, domain)
    if within := check.in_state("under"):
        *others, last = map(_subject, within)
        subjects = f"{', '.join(others)} and {last}" if others else last
        worst = max(within.values(), key=lambda domain: domain.kl or 0.0)
        yield f"{subjects} are within the limit: at most {_kl(worst)}"


def _why_unclear(name: str, domain: LogprobDomain) -> str:
    if domain.unclear_because == "scripted":
        return f"{name} shows nothing, since the scripted model has no engine to check"
    if domain.unclear_because == "few requests":
        return f"{name} has too few requests to tell. Run at least {FEWEST_REQUESTS}"
    if domain.unclear_because == "not tested":
        why = _NOT_TESTED[name].format(met=domain.met_its_condition, requests=domain.requests)
        return f"{name} was not tested: {why}"
    if domain.unclear_because == "noisy":
        return f"the baseline is doubtful: on {_subject(name)}, it differs from itself by KL {figure(domain.noise)}"
    return f"{_subject(name)} are too near the limit of {figure(domain.limit)} to tell: {_kl(domain)}. Raise tasks"


def worst_token(token: WorstToken, names: Mapping[str, str]) -> str:
    before, own = (json.dumps(text, ensure_ascii=False) for text in (token.before, token.token))
    chances = f"{figure(token.candidate)} on {names['candidate']}, and {figure(token.baseline)} on {names['baseline']}"
    return f"{own} after {before} has a probability of {chances}"


def _names(manifest: Manifest) -> dict[str, str]:
    return {role: manifest.arm(role).name for role in manifest.roles}


def cause(name: str, lost: Mapping[PairKey, str], check: EngineCheck, manifest: Manifest) -> tuple[str, PairKey]:
    """Describe a domain by its worst token, and name the request to run again. `lost` says what each request shows."""
    domain = check.summary.domains[name]
    counted = f"{name}: {len(lost)} of {domain.requests} requests"
    if any(each.fails for each in domain.sampler):
        key, detail = next(iter(lost.items()))
        return f"{counted}; first at {key} ({detail}); check the engine's sampling settings", key
    (token, *_) = worst_tokens([check.requests[key] for key in lost])
    key = next(key for key in lost if str(key) == token.test)
    return f"{counted}; worst at {key}, token {token.position}: {worst_token(token, _names(manifest))}", key


def findings(check: EngineCheck, manifest: Manifest) -> Iterator[str]:
    for name, domain in check.summary.domains.items():
        if domain.loops.get("candidate"):
            counts = " and ".join(f"{count} on {manifest.arm(role).name}" for role, count in domain.loops.items())
            yield f"among {_subject(name)}, replies end in a loop: {counts}"


def table(summary: Summary) -> list[list[str]]:
    assert summary.logprobs is not None
    rows = [["domain", "requests", "tokens", "KL", "95% interval", "noise", "limit", "sampler's z", "result"]]
    for name, each in summary.logprobs.domains.items():
        interval = " to ".join(map(figure, each.interval)) if each.interval else "unknown"
        z = ", ".join("unknown" if one.z is None else f"{one.z:+.1f}" for one in each.sampler)
        state = "not tested" if each.unclear_because == "not tested" else _STATES[each.state]
        figures = [figure(each.kl), interval, figure(each.noise), figure(each.limit)]
        rows.append([name, str(each.requests), f"{each.tokens:,}", *figures, z, state])
    return rows


def details(logprobs: LogprobSummary, names: Mapping[str, str]) -> Iterator[str]:
    """The lines under the table: how to read it, and the worst tokens of each domain that differs."""
    yield f"KL is in nats a token; the limit is max_kl, or {TIMES_THE_NOISE} times the noise if that is more"
    for domain in logprobs.domains.values():
        if domain.state == "over" and not any(each.fails for each in domain.sampler):
            yield from (f"{each.test}: {worst_token(each, names)}" for each in domain.worst_tokens[1:])


def headline(request: Measured) -> str:
    tokens = f"{len(request.sampled.ids)} tokens"
    return f"KL {figure(request.k3.mean())} over {tokens}" if request.k3.size else f"{tokens} with {request.asked}"


def entries(request: Measured, manifest: Manifest) -> list[tuple[str, str]]:
    """One request as labelled texts. A text in JSON's quotes is shown as the model's own."""
    names = _names(manifest)
    texts = {"the prompt ends": request.prompt_end, f"{names['candidate']} wrote": "".join(request.sampled.texts)}
    if own := request.baseline.sampled:
        texts[f"{names['baseline']} wrote"] = "".join(own.texts)
    found = [(label, json.dumps(text, ensure_ascii=False)) for label, text in texts.items()]
    return [*found, *((f"token {each.position}", worst_token(each, names)) for each in worst_tokens([request]))]
