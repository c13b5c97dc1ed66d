"""The logprobs suite: its keys, its five domains, and the requests in each."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, model_validator

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm, Leg
from pytest_abgate.models.files import real_files, token_names, vocabulary_of
from pytest_abgate.models.stand_in import stand_in
from pytest_abgate.records import Asked, Harness, Role
from pytest_abgate.scripted.model_facts import context_length
from pytest_abgate.stacks.kind import Kind
from pytest_abgate.store.recording import Recording
from pytest_abgate.suites.logprobs.player import LogprobsPlayer, TokenRequest
from pytest_abgate.suites.logprobs.prompts import OwnPrompts, Prompts, RecordedPrompts
from pytest_abgate.suites.protocol import Catalog, Kinds, Player, PlayerContext, Suite, Task

DOMAINS = ("short", "long", "cached", "batched", "sampler")
DEFAULT_MAX_KL = 0.005
_MOST_TASKS = 1000
_ISL = 4096
SAMPLER_SETTINGS = (Asked(), Asked(temperature=2, top_k=5), Asked(top_p=0.7), Asked())
"""The settings that the sampler's requests take in turn. A cut tail is the hardest to see, so half ask for all."""


class Size(NamedTuple):
    """The number of requests in each domain, and the most tokens of a reply."""

    requests: int
    tokens: int


ON_GPUS, ON_A_CPU = Size(32, 128), Size(12, 32)


class LogprobsLeg(Leg):
    """A leg with the keys of the logprobs suite."""

    only_locate = ("max_kl",)

    domains: v.Words = DOMAINS
    concurrency: v.Positive = 8
    """The number of requests in flight in the domain `batched`."""
    max_kl: Annotated[float, Field(gt=0, allow_inf_nan=False)] = DEFAULT_MAX_KL
    isl: Annotated[int, Field(ge=256, le=1 << 24)] | None = None
    """The tokens of a long prompt."""
    osl: Annotated[int, Field(ge=4, le=4096)] | None = None
    """The most tokens of a reply."""
    tokenizer: v.Location | None = None
    recording: v.Location | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_arm_at_a_time(cls, table: dict[str, Any]) -> dict[str, Any]:
        """The baseline scores what the candidate has sampled, so the arms take turns, and may share their GPUs."""
        if table.get("baseline") is None:
            raise InputError('the logprobs suite needs a baseline. Write baseline = { kind = "reference" }.')
        fixed = {"mode": "sequential", "trials": 1, "stop_early": False, "max_unscored": 0, "min_score": None}
        return table | fixed

    @property
    def size(self) -> Size:
        usual = ON_A_CPU if any(arm.device == "cpu" for arm in self.arms.values()) else ON_GPUS
        return Size(self.tasks or usual.requests, self.osl or usual.tokens)

    @property
    def slots(self) -> int:
        return 1


class LogprobsSuite(Suite[LogprobsLeg]):
    """The suite in which the candidate samples replies to fixed token ids, and the baseline scores them."""

    name = "logprobs"
    keys = LogprobsLeg
    checks_engines = True
    needs_quiet_arms = True
    records_tokens = False
    own_keys = ("domains", "tasks", "concurrency", "checks", "cases", "isl", "osl")

    def fitted(self, leg: LogprobsLeg, kinds: Kinds, *, scripted: bool) -> tuple[LogprobsLeg, Kinds]:
        """Leave every gateway out."""
        alone = {role: kinds[role].engine_alone(arm) for role, arm in leg.arms.items()}
        for role, (kind, _) in alone.items():
            _require_its_part(role, kind, scripted=scripted)
        changed = leg.model_copy(update={"scripted": scripted, **{role: arm for role, (_, arm) in alone.items()}})
        return changed, {role: kind for role, (kind, _) in alone.items()}

    def catalog(self, leg: LogprobsLeg) -> Catalog:
        if unknown := next((domain for domain in leg.domains if domain not in DOMAINS), None):
            raise InputError(f'domain "{unknown}" is unknown. {suggest(unknown, DOMAINS)}')
        if leg.tasks > _MOST_TASKS:
            raise InputError(f"tasks is {leg.tasks:,}, and the limit in this suite is {_MOST_TASKS:,}.")
        if "batched" in leg.domains and leg.concurrency < 2:
            raise InputError("concurrency is 1, so no request would be batched. Raise it, or leave batched out.")
        folder, count = _model_folder(leg), leg.size.requests
        prompts = _prompts(leg, folder, count)
        isl, notices = _long_prompt_tokens(leg, folder)
        tasks = {
            domain: [
                Task(domain, str(number), data=_request(leg, prompts, isl, domain, number)) for number in range(count)
            ]
            for domain in leg.domains
        }
        return Catalog(
            harness=Harness(name="logprobs", version="1", fingerprint="recorded" if leg.recording else "built-in"),
            tasks=tasks,
            fingerprints={
                domain: hashlib.sha256(repr([task.data for task in each]).encode()).hexdigest()[:12]
                for domain, each in tasks.items()
            },
            notices=notices,
            tapped=False,
            max_kl=leg.max_kl,
        )

    def player(self, leg: LogprobsLeg, context: PlayerContext) -> Player:
        return LogprobsPlayer(context, vocabulary_of(_model_folder(leg)), leg.request_timeout)


def _require_its_part(role: Role, kind: Kind[Any], *, scripted: bool) -> None:
    api = kind.token_api
    if api is None:
        raise InputError(f"the {role} is a {kind.name} arm, which has no engine that takes token ids. Choose another.")
    if role == "baseline" and not api.can_score:
        raise InputError(
            f"the baseline has to score the candidate's tokens, which a {kind.name} arm cannot do. Make it the "
            'candidate, and write baseline = { kind = "reference" }.'
        )
    if scripted and not api.scores_when_scripted:
        raise InputError(f"the scripted model gives no logprobs in a {kind.name} arm. Run this leg on real weights.")


def _request(leg: LogprobsLeg, prompts: Prompts, isl: int, domain: str, number: int) -> TokenRequest:
    tokens = leg.size.tokens
    if domain == "short":
        return TokenRequest(prompts.short(number), tokens)
    if domain == "long":
        return TokenRequest(prompts.long(number, isl), tokens)
    # A recording's prompts are never cut, so they may be as long as any.
    medium = isl if leg.recording else isl // 4
    if domain == "cached":
        return TokenRequest(prompts.long(number, medium), tokens, is_cached=True)
    if domain == "batched":
        others = [prompts.short(number + step) for step in range(1, leg.concurrency - 1)]
        return TokenRequest(prompts.short(number), tokens, beside=(*others, prompts.long(number, medium)))
    asked = SAMPLER_SETTINGS[number % len(SAMPLER_SETTINGS)]
    return TokenRequest(prompts.open_ended(number), 2 * tokens, asked, tests_the_sampler=True)


def _files_of(arm: Arm) -> Path | None:
    return real_files(arm.model_copy(update={"script": arm.script.model_copy(update={"tokenizer": "auto"})})).folder


def _model_folder(leg: LogprobsLeg) -> Path:
    """Find the tokenizer that both arms share. Arms whose ids mean other tokens are refused."""
    baseline, candidate = (stand_in(arm).folder if leg.scripted else _files_of(arm) for arm in leg.arms.values())
    if baseline and candidate:
        _require_same_vocabulary(baseline, candidate, "the baseline's model and the candidate's")
    if (folder := leg.tokenizer or baseline or candidate) is None:
        raise InputError(
            f'the tokenizer of "{leg.candidate.model}" is neither on disk nor on the hub. Name its folder in tokenizer.'
        )
    return folder


def _require_same_vocabulary(first: Path, second: Path, which: str) -> None:
    if first != second and token_names(first) != token_names(second):
        raise InputError(f"{which} have different vocabularies, so their token ids do not compare. Use one tokenizer.")


def _prompts(leg: LogprobsLeg, folder: Path, count: int) -> Prompts:
    try:
        vocabulary = vocabulary_of(folder)
    except ValueError as error:
        raise InputError(f"{error}. Name another folder in tokenizer.") from None
    if leg.recording is None:
        return OwnPrompts(folder, vocabulary, leg.candidate.template_text)
    recording = Recording.open(leg.recording)
    if (kept := recording.model_folder("candidate")) is None:
        raise InputError(f"{leg.recording} lacks its model's files, which belong in model/. Copy all of it.")
    _require_same_vocabulary(kept, folder, "the recording and this leg's model")
    return RecordedPrompts(recording, count)


def _long_prompt_tokens(leg: LogprobsLeg, folder: Path) -> tuple[int, tuple[str, ...]]:
    """Return the length of a long prompt, with a notice if the model's context is too short for the usual one."""
    lengths = [int(arm.max_model_len) for arm in leg.arms.values() if arm.max_model_len.isdecimal()]
    context = min(lengths or [context_length(folder) or 1 << 24])
    # The longest request is a prompt, a reply, and the one token that scoring them writes.
    room = context - 2 * leg.size.tokens - 16
    if room < (leg.isl or 128):
        raise InputError(f"the model's context of {context:,} tokens has no room for isl and osl. Lower them.")
    if leg.isl or leg.recording or room >= _ISL:
        return leg.isl or (room if leg.recording else _ISL), ()
    return room, (f"Long prompts have {room:,} tokens, since the model's context is {context:,}.",)
